#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"

namespace noria {

struct StoredTensor {
  std::shared_ptr<const File> file;
  std::string type;           // As safetensors spells it.
  std::vector<size_t> shape;  // The logical shape, whatever the order in the file.
  size_t offset = 0;
  size_t bytes = 0;         // From the first element to the end of the last.
  bool transposed = false;  // A matrix stored column by column.
  bool scattered = false;   // Neither in row-major order nor transposed.
};

using Tensors = std::map<std::string, StoredTensor>;

// The names of the files that hold a folder's weights, whether or not they exist. Empty if the folder has
// neither a single file nor an index. Safetensors files win over PyTorch's. If some are missing and AirLLM's
// split makes up for them, its files come first, and then the shards that have what it lacks.
std::vector<std::string> tensor_files(const std::filesystem::path& folder);

// Reads the headers of those.
Tensors read_model_tensors(const std::filesystem::path& folder);

// Reads a file's header, checks it against the file's length and adds its tensors.
void read_tensors(const std::filesystem::path& path, Tensors& tensors);

void refuse_lfs_pointer(const File& file);

// For the readers. Fails if the name is taken.
void add_tensor(const std::string& name, StoredTensor tensor, Tensors& tensors);

}  // namespace noria
