#include "checkpoint/shard_index.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "checkpoint/json_members.h"

namespace noria {
namespace {

namespace fs = std::filesystem;

bool is_plain_name(const fs::path& name) {
  return !name.empty() && name.string().size() <= 255 && name.is_relative() &&
         name.string().find('\0') == std::string::npos &&
         std::find(name.begin(), name.end(), "..") == name.end();
}

bool lies_under(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

// A folder may be made of links to a model elsewhere, its config among them.
void check_links(const fs::path& folder, const std::set<std::string>& shards) {
  const fs::path real_folder = fs::canonical(folder);
  const fs::path home = fs::weakly_canonical(real_folder / "config.json").parent_path();
  // Where Noria keeps the shards that it fetches only to compress them.
  const fs::path downloads = real_folder.parent_path() / "downloads" / "blobs";
  for (const std::string& shard : shards) {
    const fs::path real = fs::weakly_canonical(real_folder / shard);
    const bool is_beside_config = real == home / shard || real.parent_path() == home;
    if (lies_under(real, real_folder) || is_beside_config || real.parent_path() == downloads ||
        is_hub_blob(real))
      continue;
    fail("the shard ", excerpt(shard), " in ", folder.string(), " is a link to ", excerpt(real.string()),
         ", which is not a file in the model's folder; move it there, or link the whole folder");
  }
}

}  // namespace

bool is_hub_blob(const std::filesystem::path& real) {
  const fs::path parent = real.parent_path();
  const fs::path above = parent.parent_path();
  if (parent.filename() == "blobs") return above.filename().string().starts_with("models--");
  // Repositories may share a store, which has a folder for the first two digits of each checksum.
  const std::string name = real.filename().string();
  return above.filename() == "blobs" && name.size() == 64 && parent.filename() == name.substr(0, 2);
}

std::vector<std::string> read_shard_index(const std::filesystem::path& index, const ShardVisitor& visit) {
  const File file(index);
  if (file.size() > largest_json)
    fail(file.name(), " is larger than the limit of ", format_size(largest_json));
  std::set<std::string> shards;
  const auto add = [&](const std::string& tensor, const Json& value) {
    const auto* shard = value.get_ptr<const std::string*>();
    if (shard == nullptr || !shards.contains(*shard)) {
      if (shard == nullptr || !is_plain_name(*shard))
        fail(file.name(), " lists ", excerpt(value), ", which is not a file in the model's folder");
      if (shards.size() == most_shards) fail(file.name(), " lists more than ", most_shards, " files");
      shards.insert(*shard);
    }
    if (visit) visit(tensor, *shard);
  };
  read_json_members(file, 0, file.size(), file.name(), "weight_map", add);
  if (shards.empty()) fail(file.name(), " has no weight_map");
  check_links(fs::absolute(index).parent_path(), shards);
  return {shards.begin(), shards.end()};
}

}  // namespace noria
