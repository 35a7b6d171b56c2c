#pragma once

#include <span>
#include <vector>

#include "checkpoint/config.h"

namespace noria {

// Rotary position embedding, with any scaling already applied.
struct Rope {
  std::vector<float> frequencies;
  float magnitude = 1;

  // Writes the cosines and then the sines for one position.
  void angles(size_t position, std::span<float> values) const;
};

// A config's RoPE settings, in either the old or the new spelling.
class RopeSettings {
 public:
  RopeSettings(const Config& config, size_t trained_context);

  // The context unless the user asks for another, and the longest that may be asked for.
  size_t usual_context() const;
  size_t longest_context() const;

  // Kinds that depend on the sequence's length are fixed by `context`, so that a token's result does not
  // depend on what follows it.
  Rope build(size_t head_size, size_t context) const;

 private:
  double factor() const;
  void apply_yarn(Rope& rope) const;
  void apply_llama3(Rope& rope) const;
  void apply_longrope(Rope& rope, size_t context) const;

  Config scaling_;
  std::string kind_;
  double base_;
  size_t trained_context_;
  size_t original_context_;
};

}  // namespace noria
