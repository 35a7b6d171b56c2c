#include "checkpoint/airllm_split.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "checkpoint/json.h"
#include "checkpoint/shard_index.h"

namespace noria {
namespace {

namespace fs = std::filesystem;

constexpr const char* folder_name = "splitted_model";

// The modules whose files end in this and have a marker.
std::vector<std::string> marked_modules(const fs::path& split, const char* extension) {
  std::vector<std::string> modules;
  if (!fs::is_directory(split)) return modules;
  const std::string ending = concat(extension, ".done");
  for (const auto& entry : fs::directory_iterator(split)) {
    const std::string name = entry.path().filename().string();
    if (!name.ends_with(ending)) continue;
    if (modules.size() == most_shards) fail(split.string(), " has more than ", most_shards, " files");
    modules.push_back(name.substr(0, name.size() - ending.size()));
  }
  return modules;
}

}  // namespace

AirllmSplit::AirllmSplit(const std::filesystem::path& folder) {
  for (std::string& module : marked_modules(folder / folder_name, ".safetensors")) {
    const fs::path file = folder / folder_name / (module + ".safetensors");
    if (!fs::exists(file)) continue;
    // AirLLM links to a shard that holds just one module, wherever that lies.
    if (const fs::path real = fs::canonical(file); real.extension() != ".safetensors" && !is_hub_blob(real))
      fail(file.string(), " is a link to ", excerpt(real.string()), ", which is not a model's shard");
    modules_.insert(std::move(module));
  }
}

std::vector<std::string> AirllmSplit::files() const {
  std::vector<std::string> names;
  names.reserve(modules_.size());
  for (const std::string& module : modules_)
    names.push_back(concat(folder_name, "/", module, ".safetensors"));
  return names;
}

bool AirllmSplit::has(std::string_view tensor) const {
  for (size_t dot = tensor.find('.'); dot != std::string_view::npos; dot = tensor.find('.', dot + 1)) {
    if (modules_.contains(tensor.substr(0, dot))) return true;
  }
  return false;
}

bool AirllmSplit::would_have(std::string_view tensor) {
  constexpr std::array roots{"model.embed_tokens.",   "model.layers.",   "model.norm.", "lm_head.",
                             "model.language_model.", "language_model.", "transformer."};
  return std::any_of(roots.begin(), roots.end(), [&](const char* root) { return tensor.starts_with(root); });
}

std::string AirllmSplit::unreadable_kind(const std::filesystem::path& folder) {
  constexpr const char* remedy = ", which Noria does not read; download the original weights again";
  for (const char* level : {"4bit", "8bit"}) {
    const fs::path split = folder / concat(folder_name, ".", level);
    if (fs::is_directory(split))
      return concat(split.string(), " is a split that AirLLM has compressed to ", level, remedy);
  }
  if (marked_modules(folder / folder_name, ".mlx").empty()) return {};
  return concat((folder / folder_name).string(), " is a split that AirLLM has converted for MLX", remedy);
}

}  // namespace noria
