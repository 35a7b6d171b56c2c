#include "checkpoint/tensors.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/fail.h"
#include "checkpoint/json_members.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/torch_file.h"

namespace noria {
namespace {

constexpr size_t most_shards = 4096;

bool stays_inside(const std::filesystem::path& name) {
  return !name.empty() && name.is_relative() && name.string().find('\0') == std::string::npos &&
         std::find(name.begin(), name.end(), "..") == name.end();
}

std::vector<std::string> files_in_index(const File& index) {
  if (index.size() > largest_json)
    fail(index.name(), " is larger than the limit of ", format_size(largest_json));
  std::set<std::string> names;
  const auto add = [&](const std::string&, const Json& value) {
    const auto* name = value.get_ptr<const std::string*>();
    if (name != nullptr && names.contains(*name)) return;
    if (name == nullptr || !stays_inside(*name))
      fail(index.name(), " lists ", excerpt(value), ", which is not a file in the model's folder");
    if (names.size() == most_shards) fail(index.name(), " lists more than ", most_shards, " files");
    names.insert(*name);
  };
  read_json_members(index, 0, index.size(), index.name(), "weight_map", add);
  if (names.empty()) fail(index.name(), " has no weight_map");
  return {names.begin(), names.end()};
}

}  // namespace

void refuse_lfs_pointer(const File& file) {
  constexpr std::string_view pointer = "version https://git-lfs";
  std::array<char, pointer.size()> start{};
  file.read(0, std::min(start.size(), file.size()), start.data());
  if (std::string_view(start.data(), start.size()) == pointer)
    fail(file.name(), " is a Git LFS pointer, not the weights; run `git lfs pull` in its folder");
}

std::vector<std::string> tensor_files(const std::filesystem::path& folder) {
  for (const std::string single : {"model.safetensors", "pytorch_model.bin"}) {
    if (std::filesystem::exists(folder / single)) return {single};
    const auto index = folder / (single + ".index.json");
    if (std::filesystem::exists(index)) return files_in_index(File(index));
  }
  return {};
}

void read_tensors(const std::filesystem::path& path, Tensors& tensors) {
  const auto file = std::make_shared<const File>(path);
  refuse_lfs_pointer(*file);
  const auto extension = path.extension();
  if (extension == ".bin" || extension == ".pt" || extension == ".pth") {
    read_torch_file(file, tensors);
  } else {
    read_safetensors(file, tensors);
  }
}

void add_tensor(const std::string& name, StoredTensor tensor, Tensors& tensors) {
  const auto place = tensors.lower_bound(name);
  if (place != tensors.end() && place->first == name) {
    const auto& first = place->second.file;
    if (first == tensor.file) fail(first->name(), " lists the tensor ", excerpt(name), " twice");
    fail("tensor ", excerpt(name), " is in both ", first->name(), " and ", tensor.file->name());
  }
  tensors.emplace_hint(place, name, std::move(tensor));
}

}  // namespace noria
