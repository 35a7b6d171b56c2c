#pragma once

#include "checkpoint/json.h"
#include "checkpoint/tensors.h"

namespace noria {

void read_safetensors(const std::shared_ptr<const File>& file, Tensors& tensors);

// All that comes before the first tensor of a file, for tensors that are written in the order added.
class SafetensorsHeader {
 public:
  void add(const std::string& name, std::string_view type, const std::vector<size_t>& shape, size_t bytes);
  std::string bytes() const;

 private:
  Json entries_{{"__metadata__", {{"format", "pt"}}}};
  size_t end_ = 0;
};

}  // namespace noria
