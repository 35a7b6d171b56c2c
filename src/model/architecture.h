#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/weight.h"
#include "model/rope.h"

namespace noria {

// An index into Architecture::matrices or Architecture::vectors.
using WeightId = size_t;

struct Linear {
  WeightId matrix = 0;
  std::optional<WeightId> bias;
};

// Linear maps of one input, with their outputs side by side.
using Projection = std::vector<Linear>;

struct Norm {
  WeightId scale = 0;
  std::optional<WeightId> bias;
};

struct Layer {
  Norm attention_norm;
  AttentionShape attention;
  Projection qkv;
  Projection attention_output;
  Norm mlp_norm;
  Projection mlp_input;  // The gate, then the factors that it multiplies, if the MLP is gated.
  Projection mlp_output;
};

// A decoder as a family describes it: its parts, and where their weights are stored.
struct Architecture {
  std::string family;
  size_t hidden = 0;
  size_t vocabulary = 0;
  size_t context = 0;  // The one that RoPE was fixed for.
  NormKind norm_kind = NormKind::rms;
  float norm_epsilon = 0;
  Activation activation = Activation::silu;
  std::optional<Rope> rope;

  Weight token_embedding;
  std::optional<Weight> position_embedding;
  std::vector<Layer> layers;
  Norm final_norm;
  WeightId head = 0;
  bool tied = false;

  // Matrices are streamed, and are listed in their order of use. Vectors are always in memory.
  std::vector<Weight> matrices;
  std::vector<Weight> vectors;

  size_t outputs(const Projection& projection) const;
  size_t inputs(const Projection& projection) const { return matrices[projection.front().matrix].inputs(); }
  std::vector<AttentionShape> kv_layers() const;

  // These count a tied embedding once.
  size_t parameters() const;
  size_t weight_bytes() const;
};

}  // namespace noria
