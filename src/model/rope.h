#pragma once

#include <map>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/config.h"

namespace noria {

// Rotary position embedding, with any scaling already applied.
struct Rope {
  std::vector<float> frequencies;
  float magnitude = 1;
  Pairing pairing = Pairing::halves;

  size_t width() const { return 2 * frequencies.size(); }

  // Writes the cosines and then the sines for one position.
  void angles(size_t position, std::span<float> values) const;
};

// What some families multiply a query by, once its position has passed `steps` periods.
float stepped_scale(double gain, size_t steps);

// A config's RoPE settings, in either the old or the new spelling.
class RopeSettings {
 public:
  // A family's own names for kinds.
  using Aliases = std::map<std::string, std::string>;

  static Config scaling_of(const Config& config);

  RopeSettings(const Config& config, size_t trained_context, const Aliases& aliases = {})
      : RopeSettings(config, scaling_of(config), "rope_theta", trained_context, aliases) {}
  RopeSettings(const Config& config, Config scaling, const std::string& base_key, size_t trained_context,
               const Aliases& aliases = {});

  // The context unless the user asks for another, and the longest that may be asked for.
  size_t usual_context() const;
  size_t longest_context() const;

  // Kinds that depend on the sequence's length are fixed by `context`, so that a token's result does not
  // depend on what follows it.
  Rope build(size_t head_size, size_t context) const;

  // The part of YaRN's gain that DeepSeek applies to whole queries and keys.
  double shared_gain() const;

  double base = 0;
  double share = 1;    // Of each head's dimensions, that turn.
  double slowing = 1;  // What positions are divided by.
  Pairing pairing = Pairing::halves;

 private:
  double factor() const;
  double gain(double strength) const;
  void divide(Rope& rope, const std::string& key) const;
  void apply_yarn(Rope& rope) const;
  void apply_llama3(Rope& rope) const;
  void apply_longrope(Rope& rope, size_t context) const;

  Config scaling_;
  std::string kind_;
  size_t trained_context_;
  size_t original_context_;
};

}  // namespace noria
