#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "backend/backend.h"
#include "model/routing.h"

// The parts that families build their layers from.
namespace noria {

// An index into one of the Architecture's lists of matrices or vectors.
using WeightId = size_t;

// What an adapter adds to a linear map: scale * input * transposed(down) * up. Both are vectors of `rank`
// rows.
struct LowRank {
  WeightId down = 0;
  WeightId up = 0;
  uint32_t rank = 0;
  float scale = 1;
};

struct Linear {
  WeightId matrix = 0;
  std::optional<WeightId> bias{};
  bool routed = false;

  // If not empty, the stored outputs repeat parts of these widths, and each part's repeats are put together.
  std::vector<size_t> interleaved{};

  std::optional<LowRank> low_rank{};
};

// Linear maps of one input, with their outputs side by side.
using Projection = std::vector<Linear>;

struct Norm {
  NormKind kind = NormKind::rms;
  float epsilon = 0;
  std::optional<WeightId> scale{};
  std::optional<WeightId> bias{};
};

struct Attention {
  AttentionShape shape;
  Projection qkv;      // The queries, any gates, the keys, then the values.
  bool gated = false;  // The sigmoid of the gates multiplies the result.
  std::optional<size_t> rope;
  std::optional<Norm> query_norm;  // Of each head.
  std::optional<Norm> key_norm;
  bool norms_follow_rope = false;
  bool scales_queries = false;
  std::optional<WeightId> sinks;
  std::optional<WeightId> slopes;
};

// Attention to a latent that all heads share. The heads' key and value matrices are applied to the queries
// and to the results, so that only the latent is cached.
struct LatentAttention {
  AttentionShape shape;
  Projection latent;  // And after it a key, which RoPE turns.
  Norm latent_norm;
  Projection query_bottleneck;  // It may be empty.
  Norm query_norm;
  Projection query;  // For each head: `plain_size` dimensions, then those that RoPE turns.
  Linear expansion;  // For each head: `plain_size` rows for its key, then `value_size` for its value.
  // If there is one, `expansion` has only the values' rows, and this has each head's key matrix, transposed.
  std::optional<Linear> transposed_keys;
  size_t plain_size = 0;
  size_t value_size = 0;
};

struct DeltaNet {
  RecurrentShape shape;
  Projection input;  // The channels, the result's gates, the strengths, then the steps.
  WeightId convolution = 0;
  WeightId step_bias = 0;
  WeightId rates = 0;
  Norm norm;  // Of each head's result.

  // Where value heads take the key heads in turn, the queries and keys are repeated to give each its own.
  // `shape` counts the copies and `input` does not.
  size_t key_copies = 1;
  size_t key_width() const { return shape.key_heads / key_copies * shape.key_size; }
  size_t copied_columns() const { return 2 * (key_copies - 1) * key_width(); }
};

struct Mlp {
  Projection input;  // The gate, then the factors that it multiplies, if the MLP is gated.
  Projection output;
};

struct Experts {
  Routing routing;
  Projection router;  // One more output than there are experts is the gate of the layer's shared MLP.
  std::optional<WeightId> choice_bias;
  std::vector<Mlp> routed;
};

struct Layer {
  WeightId first_matrix = 0;  // Of its dense ones, which end where the next layer's or the head begins.

  Norm mixer_norm;
  std::variant<Attention, LatentAttention, DeltaNet> mixer;
  Projection mixer_output;
  std::optional<Norm> after_mixer;

  std::optional<Norm> mlp_norm;  // With none, the MLP has the mixer's input.
  std::optional<Experts> experts;
  std::optional<Mlp> mlp;  // Beside experts, this is the shared one.
  std::optional<Norm> after_mlp;
};

}  // namespace noria
