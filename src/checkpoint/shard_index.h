#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace noria {

constexpr size_t most_shards = 4096;

using ShardVisitor = std::function<void(const std::string& tensor, const std::string& shard)>;

// The shards that an index names, whether or not they exist. Fails if one leads out of the index's folder.
std::vector<std::string> read_shard_index(const std::filesystem::path& index, const ShardVisitor& visit = {});

// Whether a path without links is that of a file which a hub's cache stores by its checksum.
bool is_hub_blob(const std::filesystem::path& real);

}  // namespace noria
