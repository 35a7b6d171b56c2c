#pragma once

#include "compress/recipe.h"

namespace noria {

// The tensors of one file of a copy, in their order there.
struct Shard {
  std::vector<Conversion> conversions;

  // All that comes before the first tensor.
  std::string header() const;
};

// A file holds about a gigabyte at most, or a single tensor. Files follow the source's, so that each of those
// is needed for as short a time as possible.
std::vector<Shard> deal_into_shards(std::vector<Conversion> conversions);

CompressedCopy describe_copy(const std::vector<Shard>& shards, std::string quantization_config);

}  // namespace noria
