#include "model/parts/attention.h"

#include <cmath>

namespace noria {

AttentionShape attention_shape(const Builder& builder, size_t heads, size_t kv_heads, size_t head_size) {
  if (heads % kv_heads != 0) {
    fail(builder.config.file(), " gives ", heads, " heads, which is not a multiple of its ", kv_heads,
         " KV heads");
  }
  // F16 is finer, but a model trained in BF16 may need BF16's range.
  const Format stored = builder.model.token_embedding.format;
  const Format kv_format = stored == Format::of<Bf16>() ? stored : Format::of<F16>();
  return {heads, kv_heads, head_size, 1 / std::sqrt(static_cast<float>(head_size)), kv_format};
}

AttentionPlan::AttentionPlan(const Builder& builder) {
  const size_t heads = builder.width(builder.keys.heads);
  const size_t head_size = builder.width(builder.keys.head_size, builder.model.hidden / heads);
  if (head_size == 0 || head_size > AttentionShape::largest_value) {
    fail(builder.config.file(), " gives a head size of ", head_size, ", outside 1 to ",
         AttentionShape::largest_value);
  }
  shape = attention_shape(builder, heads, builder.width(builder.keys.kv_heads, heads), head_size);
}

AttentionPlan AttentionPlan::with_rope(Builder& builder, Pairing pairing) {
  AttentionPlan plan(builder);
  RopeSettings settings(builder.config, builder.config.count(builder.keys.context));
  settings.pairing = pairing;
  plan.use_rope(builder, settings);
  return plan;
}

AttentionPlan AttentionPlan::sliding(Builder& builder, size_t window, bool usually) const {
  AttentionPlan plan = *this;
  if (builder.layer_is("sliding_attention", usually && window > 0)) {
    if (window == 0) builder.config.refuse("layer_types", "but there is no sliding window");
    plan.shape.window = window;
  }
  return plan;
}

Attention& add_attention(Builder& builder, const AttentionPlan& plan) {
  const Names& names = builder.names;
  const std::string prefix = builder.in_layer(names.attention);
  const size_t hidden = builder.model.hidden;
  const size_t size = plan.shape.head_size;
  const size_t queries = plan.shape.heads * size;
  const size_t keys = plan.shape.kv_heads * size;
  const auto input = [&](const std::string& name, size_t outputs) {
    return builder.linear(prefix + names(name), outputs, hidden, plan.qkv_bias);
  };

  Attention& attention = builder.layer().mixer.emplace<Attention>();
  attention.shape = plan.shape;
  attention.rope = plan.rope;
  attention.gated = plan.gated;
  if (names.qkv.empty() || plan.gated) {
    attention.qkv = {input("q_proj", plan.gated ? 2 * queries : queries), input("k_proj", keys),
                     input("v_proj", keys)};
  } else {
    attention.qkv = {input(names.qkv, queries + 2 * keys)};
  }
  if (plan.gated) attention.qkv.front().interleaved = {size, size};
  if (plan.head_norms) {
    attention.query_norm = builder.norm(prefix + names("q_norm"), size);
    attention.key_norm = builder.norm(prefix + names("k_norm"), size);
  }
  builder.layer().mixer_output = {
      builder.linear(prefix + names.attention_output, hidden, queries, plan.output_bias)};
  return attention;
}

}  // namespace noria
