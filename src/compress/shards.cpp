#include "compress/shards.h"

#include <algorithm>
#include <iomanip>
#include <set>

#include "checkpoint/json.h"

namespace noria {
namespace {

constexpr size_t largest_shard = 1000'000'000;

// That of the values. Scales may lie in another, but they are small and seldom do.
std::string source_name(const Conversion& conversion) {
  const auto& file = conversion.source.extents.front().file;
  return file ? file->name() : "";
}

std::string shard_name(size_t index, size_t count) {
  return concat("model-", std::setfill('0'), std::setw(5), index + 1, "-of-", std::setw(5), count,
                ".safetensors");
}

}  // namespace

std::string Shard::header() const {
  Json entries{{"__metadata__", {{"format", "pt"}}}};
  size_t end = 0;
  for (const Conversion& conversion : conversions) {
    entries[conversion.written_name()] = {
        {"dtype", conversion.format.is_plain() ? conversion.format.name() : "U8"},
        {"shape", conversion.shape},
        {"data_offsets", {end, end + conversion.bytes()}}};
    end += conversion.bytes();
  }
  std::string text = std::string(sizeof(uint64_t), '\0') + entries.dump();
  text.resize(round_up(text.size(), File::block), ' ');
  const uint64_t length = text.size() - sizeof length;
  memcpy(text.data(), &length, sizeof length);
  return text;
}

std::vector<Shard> deal_into_shards(std::vector<Conversion> conversions) {
  std::map<std::string, std::vector<Conversion*>> by_source;
  for (Conversion& conversion : conversions) by_source[source_name(conversion)].push_back(&conversion);
  std::vector<Shard> shards;
  for (const auto& [source, own] : by_source) {
    size_t bytes = largest_shard;
    for (Conversion* conversion : own) {
      if (bytes + conversion->bytes() > largest_shard) {
        shards.emplace_back();
        bytes = 0;
      }
      bytes += conversion->bytes();
      shards.back().conversions.push_back(std::move(*conversion));
    }
  }
  return shards;
}

CompressedCopy describe_copy(const std::vector<Shard>& shards, std::string quantization_config) {
  CompressedCopy copy{{}, std::move(quantization_config)};
  for (const Shard& shard : shards) {
    CompressedFile file{shard_name(copy.files.size(), shards.size()), shard.header().size(), 0, {}, {}};
    std::set<std::string> sources;
    for (const Conversion& conversion : shard.conversions) {
      file.bytes += conversion.bytes();
      file.weights += conversion.weights();
      file.tensors.push_back(conversion.written_name());
      for (const Extent& extent : conversion.source.extents) {
        if (extent.file) sources.insert(extent.file->name());
      }
      if (conversion.format.is_plain()) continue;
      copy.compressed_weights += conversion.weights();
      copy.compressed_bytes += conversion.bytes();
    }
    file.sources.assign(sources.begin(), sources.end());
    copy.files.push_back(std::move(file));
  }
  return copy;
}

}  // namespace noria
