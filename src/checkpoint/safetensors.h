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
  std::string type;
  std::vector<size_t> shape;
  size_t offset = 0;
  size_t bytes = 0;
};

using Tensors = std::map<std::string, StoredTensor>;

// The names of the files that hold a folder's weights, whether or not they exist. Empty if the folder has
// neither a single file nor an index.
std::vector<std::string> safetensors_files(const std::filesystem::path& folder);

// Reads a file's header, checks it against the file's length and adds its tensors.
void read_safetensors(const std::filesystem::path& path, Tensors& tensors);

}  // namespace noria
