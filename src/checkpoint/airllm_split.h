#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace noria {

// AirLLM's copy of a model's weights: in splitted_model/, a safetensors file for each module, which counts
// once it has a marker. It may be all that is left of the model.
class AirllmSplit {
 public:
  // It has no files if the model's folder has no split.
  explicit AirllmSplit(const std::filesystem::path& folder);

  // Relative to the model's folder.
  std::vector<std::string> files() const;

  // Whether the tensor belongs to a finished module.
  bool has(std::string_view tensor) const;

  // Whether a whole split has the tensor. It drops some that no answer needs, such as those of draft layers.
  static bool would_have(std::string_view tensor);

  // The refusal of a split in the folder that Noria does not read. Empty if there is none.
  static std::string unreadable_kind(const std::filesystem::path& folder);

 private:
  std::set<std::string, std::less<>> modules_;
};

}  // namespace noria
