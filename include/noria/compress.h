#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "noria/error.h"
#include "noria/plan.h"

namespace noria {

enum class Level { four_bits, eight_bits };

// One safetensors file of a compressed copy.
struct CompressedFile {
  std::string name;
  size_t bytes = 0;
  size_t weights = 0;  // What its time is proportional to.
  std::vector<std::string> tensors;
  std::vector<std::filesystem::path> sources;  // Of the others, only the headers are read.
};

struct CompressedCopy {
  std::vector<CompressedFile> files;
  std::string quantization_config;  // As JSON, for the copy's config.json.
  size_t compressed_weights = 0;    // These two count every tensor that is in a block format.
  size_t compressed_bytes = 0;
};

// Needs only the folder's config.json, and uses the weights' headers if all of their files are there.
// Throws for a model that Noria does not run, and for one that the level would not make smaller.
CompressedCopy plan_copy(const std::filesystem::path& folder, Level level, const std::string& family = "");

// Writes the weights of a smaller copy, a file at a time and in any order. Their bytes depend on the source
// and the level alone. Of the options it takes the memory, the threads and the family.
class Compressor {
 public:
  // Throws as `plan_copy` does, and for a budget below the minimum.
  Compressor(const std::filesystem::path& folder, Level level, const Options& options = {});
  Compressor(const Compressor&) = delete;
  Compressor& operator=(const Compressor&) = delete;
  ~Compressor();

  const CompressedCopy& copy() const;

  // The file appears in `folder` only when it is whole and on the disk. Until then its name ends in
  // ".partial". The listener is told the share that is done, about 20 times a second, on the thread that
  // called. It may throw to stop the work.
  void write(size_t file, const std::filesystem::path& folder,
             const std::function<void(double share)>& listener = {}) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

// The weights that one thread compresses in a second, reading and writing aside.
double measure_compression(Level level);

}  // namespace noria
