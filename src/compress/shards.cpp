#include "compress/shards.h"

#include <algorithm>
#include <iomanip>
#include <set>

#include "checkpoint/safetensors.h"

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
  SafetensorsHeader header;
  for (const Conversion& conversion : conversions) {
    header.add(conversion.written_name(), conversion.format.is_plain() ? conversion.format.name() : "U8",
               conversion.shape, conversion.bytes());
  }
  return header.bytes();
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
