#pragma once

#include <string>

#include "checkpoint/catalogue.h"
#include "model/architecture.h"

namespace noria {

// What a family uses to describe a checkpoint. Names are given without ".weight" or ".bias", and linear
// maps must be added in the order in which a pass uses them.
class Builder {
 public:
  static constexpr size_t most_layers = 1024;
  static constexpr size_t largest_width = size_t{1} << 20;

  // A `context` of 0 means the model's usual one.
  Builder(const Config& config, Catalogue& catalogue, size_t context)
      : config(config), catalogue(catalogue), wanted_context_(context) {}

  size_t width(const std::string& key, std::optional<size_t> fallback = {}) const {
    return config.count(key, fallback, largest_width);
  }

  void set_activation(const std::string& key, const std::string& fallback);
  void set_context(size_t usual, size_t longest);
  void set_rope(size_t head_size, size_t trained_context);

  // Scores are scaled by 1 / sqrt(head_size). Call it once the token embedding is set.
  AttentionShape attention(size_t heads, size_t kv_heads, size_t head_size) const;

  Linear linear(const std::string& name, size_t outputs, size_t inputs, bool bias,
                Layout layout = Layout::output_major);
  Norm norm(const std::string& name);

  // Uses a stored head if there is one, and else the token embedding if the config ties them.
  void set_head(const std::string& name, bool tied_by_default);

  const Config& config;
  Catalogue& catalogue;
  Architecture model;

 private:
  WeightId add_vector(const std::string& name, size_t size);

  size_t wanted_context_;
};

}  // namespace noria
