#include "checkpoint/tensors.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "checkpoint/airllm_split.h"
#include "checkpoint/json.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/shard_index.h"
#include "checkpoint/torch_file.h"

namespace noria {
namespace {

namespace fs = std::filesystem;

constexpr std::array single_files{"model.safetensors", "pytorch_model.bin"};

fs::path index_of(const fs::path& folder, const char* single) {
  return folder / concat(single, ".index.json");
}

std::vector<std::string> published_files(const fs::path& folder) {
  for (const char* single : single_files) {
    if (fs::exists(folder / single)) return {single};
    if (fs::exists(index_of(folder, single))) return read_shard_index(index_of(folder, single));
  }
  return {};
}

struct WeightFiles {
  std::vector<std::string> split;
  std::vector<std::string> published;
  std::string gap;  // Why a split that is there cannot serve.
};

// Adds the shards that are left of a split that was interrupted.
WeightFiles complete(const AirllmSplit& split, const fs::path& folder, const fs::path& index) {
  WeightFiles files{split.files(), {}, {}};
  std::map<std::string, std::string> needed;  // For each shard, a tensor that the model needs of it, if any.
  read_shard_index(index, [&](const std::string& tensor, const std::string& shard) {
    if (split.has(tensor)) return;
    if (std::string& example = needed[shard]; example.empty() && AirllmSplit::would_have(tensor))
      example = tensor;
  });
  for (const auto& [shard, tensor] : needed) {
    if (fs::exists(folder / shard)) {
      files.published.push_back(shard);
    } else if (!tensor.empty()) {
      files.gap = concat(folder.string(), " lacks the tensor ", excerpt(tensor),
                         ": AirLLM's split has not got it, and ", excerpt(shard),
                         " is gone; download that file again");
      break;
    }
  }
  return files;
}

WeightFiles find_files(const fs::path& folder) {
  WeightFiles original{{}, published_files(folder), {}};
  const auto exists = [&](const std::string& name) { return fs::exists(folder / name); };
  if (!original.published.empty() &&
      std::all_of(original.published.begin(), original.published.end(), exists))
    return original;
  const AirllmSplit split(folder);
  if (split.files().empty()) return {{}, original.published, AirllmSplit::unreadable_kind(folder)};
  if (original.published.empty()) return {split.files(), {}, {}};
  // AirLLM fetches both indexes, but the shards of only one.
  for (const char* single : single_files) {
    if (!fs::exists(index_of(folder, single))) continue;
    WeightFiles files = complete(split, folder, index_of(folder, single));
    if (files.gap.empty()) return files;
    if (original.gap.empty()) original.gap = files.gap;
  }
  return original;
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
  WeightFiles files = find_files(folder);
  files.split.insert(files.split.end(), files.published.begin(), files.published.end());
  return std::move(files.split);
}

Tensors read_model_tensors(const std::filesystem::path& folder) {
  const WeightFiles files = find_files(folder);
  if (!files.gap.empty()) fail(files.gap);
  if (files.split.empty() && files.published.empty())
    fail(folder.string(), " has no model.safetensors or pytorch_model.bin, and no index of shards");
  File::allow_open(files.split.size() + files.published.size());
  Tensors split;
  Tensors published;
  for (const auto& name : files.split) read_tensors(folder / name, split);
  for (const auto& name : files.published) read_tensors(folder / name, published);
  split.merge(published);  // A shard may also hold modules that were split already.
  return split;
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
