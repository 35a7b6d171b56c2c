#include "model/parts/latent_attention.h"

#include <cmath>

#include "model/parts/attention.h"

namespace noria {
namespace {

// A stack of the heads' matrices, as one.
Linear add_heads(Builder& builder, const std::string& name, size_t heads, size_t outputs, size_t inputs) {
  Weight matrix =
      builder.catalogue.stack(name + ".weight", heads, outputs, inputs, Layout::output_major).front();
  matrix.rows *= heads;
  matrix.whole = true;
  return builder.add_matrix(std::move(matrix));
}

void add_expansion(Builder& builder, const std::string& prefix, LatentAttention& attention) {
  const Names& names = builder.names;
  const size_t heads = attention.shape.heads;
  const size_t latent = attention.shape.latent;
  if (builder.is_gguf() && builder.catalogue.has(prefix + names("k_b_proj") + ".weight")) {
    attention.transposed_keys =
        add_heads(builder, prefix + names("k_b_proj"), heads, latent, attention.plain_size);
    attention.expansion = add_heads(builder, prefix + names("v_b_proj"), heads, attention.value_size, latent);
    attention.expansion.low_rank = builder.low_rank(
        prefix + names("kv_b_proj"), heads * (attention.plain_size + attention.value_size), latent);
    return;
  }
  const std::string name = prefix + names("kv_b_proj");
  attention.expansion = builder.linear(name, heads * (attention.plain_size + attention.value_size), latent);
  if (attention.expansion.bias)
    fail(builder.catalogue.stock.name(), " has a bias for ", name, ", which Noria does not implement");
  Weight& expansion = builder.model.matrices.dense.back();
  expansion.whole = true;
  const size_t unit = expansion.layout == Layout::output_major ? 1 : expansion.format.column_unit();
  if (attention.plain_size % unit != 0 || attention.value_size % unit != 0)
    fail("tensor ", name, " is ", expansion.format.name(), ", which needs head sizes that are multiples of ",
         unit);
}

}  // namespace

void add_latent_attention(Builder& builder) {
  constexpr size_t largest = AttentionShape::largest_value;
  const Config& config = builder.config;
  const Names& names = builder.names;
  const std::string prefix = builder.in_layer(names.attention);
  const size_t hidden = builder.model.hidden;
  const size_t heads = builder.width(builder.keys.heads);
  const size_t latent = config.count("kv_lora_rank", {}, largest);
  const size_t turned_size = config.count("qk_rope_head_dim", {}, AttentionShape::largest_head - latent);
  const bool bias = config.flag("attention_bias", false);
  // These two ignore the config's epsilon.
  const auto inner_norm = [&](const char* name, size_t size) {
    Norm norm = builder.norm(prefix + names(name), size);
    norm.epsilon = 1e-6F;
    return norm;
  };

  RopeSettings rope(config, config.count(builder.keys.context));
  rope.pairing = config.flag("rope_interleave", true) ? Pairing::neighbours : Pairing::halves;
  if (builder.model.ropes.empty()) builder.add_rope(rope, turned_size);

  LatentAttention& attention = builder.layer().mixer.emplace<LatentAttention>();
  attention.plain_size = config.count("qk_nope_head_dim", {}, largest);
  attention.value_size = config.count("v_head_dim", {}, largest);
  const size_t query_size = attention.plain_size + turned_size;
  attention.shape = attention_shape(builder, heads, 1, latent + turned_size);
  attention.shape.latent = latent;
  attention.shape.scale =
      static_cast<float>(std::pow(rope.shared_gain(), 2) / std::sqrt(static_cast<double>(query_size)));

  attention.latent = {
      builder.linear(prefix + names("kv_a_proj_with_mqa"), latent + turned_size, hidden, bias)};
  attention.latent_norm = inner_norm("kv_a_layernorm", latent);
  if (const size_t rank = builder.width("q_lora_rank", 0); rank > 0) {
    attention.query_bottleneck = {builder.linear(prefix + names("q_a_proj"), rank, hidden, bias)};
    attention.query_norm = inner_norm("q_a_layernorm", rank);
    attention.query = {builder.linear(prefix + names("q_b_proj"), heads * query_size, rank)};
  } else {
    attention.query = {builder.linear(prefix + names("q_proj"), heads * query_size, hidden)};
  }
  add_expansion(builder, prefix, attention);
  builder.layer().mixer_output = {
      builder.linear(prefix + names.attention_output, hidden, heads * attention.value_size, bias)};
}

}  // namespace noria
