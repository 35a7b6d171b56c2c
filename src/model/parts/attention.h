#pragma once

#include "model/builder.h"

namespace noria {

// A shape with the KV format that suits the model, and scores scaled by 1 / sqrt(head_size).
AttentionShape attention_shape(const Builder& builder, size_t heads, size_t kv_heads, size_t head_size);

// Ordinary attention as a family wants it. It starts with the config's heads, and with no RoPE and no biases.
struct AttentionPlan {
  explicit AttentionPlan(const Builder& builder);

  void use_rope(Builder& builder, const RopeSettings& settings) {
    rope = builder.add_rope(settings, shape.head_size);
  }

  // With the config's usual RoPE.
  static AttentionPlan with_rope(Builder& builder, Pairing pairing = Pairing::halves);

  // A copy that sees `window` tokens, if the current layer slides. `usually` holds without layer_types.
  AttentionPlan sliding(Builder& builder, size_t window, bool usually) const;

  AttentionShape shape;
  std::optional<size_t> rope;
  bool qkv_bias = false;
  bool output_bias = false;
  bool head_norms = false;
  bool gated = false;  // Each head of q_proj is followed by its gate.
};

// Returns the part, for anything more that a family sets.
Attention& add_attention(Builder& builder, const AttentionPlan& plan);

}  // namespace noria
