#include <cmath>

#include "model/parts/attention.h"
#include "model/parts/mlp.h"

namespace noria {

namespace {

// Returns the attention that all generations share, without RoPE.
AttentionPlan begin(Builder& builder) {
  builder.set_defaults(R"({"head_dim": 256, "hidden_act": "gelu_pytorch_tanh", "tie_word_embeddings": true,
      "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 8192})");
  builder.config.require_default("use_bidirectional_attention", "false");
  builder.norms_add_one = true;
  builder.begin();
  Architecture& model = builder.model;
  // In training it was rounded to the weights' type.
  model.embedding_scale = model.token_embedding.format.rounded(std::sqrt(static_cast<float>(model.hidden)));
  AttentionPlan attention(builder);
  attention.qkv_bias = attention.output_bias = builder.config.flag("attention_bias", false);
  return attention;
}

// Gemma 2 and 3 also norm each sublayer's output, and may cap scores and logits.
AttentionPlan begin_later(Builder& builder) {
  const Config& config = builder.config;
  builder.keys.activation = "hidden_activation";
  builder.names.after_mixer = "post_attention_layernorm";
  builder.names.mlp_norm = "pre_feedforward_layernorm";
  builder.names.after_mlp = "post_feedforward_layernorm";
  builder.set_defaults(R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
      "num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096})");
  AttentionPlan attention = begin(builder);
  attention.shape.scale = static_cast<float>(1 / std::sqrt(config.positive("query_pre_attn_scalar", 256)));
  attention.shape.soft_cap = static_cast<float>(config.positive("attn_logit_softcapping", 0));
  builder.model.logit_cap = static_cast<float>(config.positive("final_logit_softcapping", 0));
  return attention;
}

void finish(Builder& builder, const std::function<AttentionPlan(size_t)>& attention_of) {
  builder.for_each_layer([&](size_t index) {
    add_attention(builder, attention_of(index));
    add_mlp(builder, builder.width("intermediate_size"));
  });
  builder.finish();
}

}  // namespace

void describe_gemma(Builder& builder) {
  AttentionPlan attention = begin(builder);
  // The release says "gelu", and means the form that it was trained with.
  Activation::Kind& activation = builder.model.activation.kind;
  if (activation == Activation::Kind::gelu) activation = Activation::Kind::gelu_tanh;
  attention.use_rope(builder, RopeSettings(builder.config, builder.config.count(builder.keys.context)));
  finish(builder, [&](size_t) { return attention; });
}

void describe_gemma2(Builder& builder) {
  builder.set_defaults(
      R"({"attn_logit_softcapping": 50, "final_logit_softcapping": 30, "vocab_size": 256000})");
  const Config& config = builder.config;
  AttentionPlan attention = begin_later(builder);
  attention.use_rope(builder, RopeSettings(config, config.count(builder.keys.context)));
  finish(builder, [&](size_t index) {
    return attention.sliding(builder, config.count("sliding_window", 0), index % 2 == 0);
  });
}

// Its sliding layers have a RoPE of their own.
void describe_gemma3(Builder& builder) {
  builder.set_defaults(R"({"vocab_size": 262208, "max_position_embeddings": 131072, "rope_theta": 1e6})");
  const Config& config = builder.config;
  AttentionPlan attention = begin_later(builder);
  attention.head_norms = true;
  const size_t context = config.count(builder.keys.context);
  const Config by_type = config.object("rope_parameters");
  for (const std::string& type : by_type.keys()) {
    if (type != "full_attention" && type != "sliding_attention") by_type.refuse(type);
  }
  const Config scaling =
      config.has("rope_scaling") ? config.object("rope_scaling") : by_type.object("full_attention");
  attention.use_rope(builder, RopeSettings(config, scaling, "rope_theta", context));
  const size_t local = builder.add_rope(
      RopeSettings(config, by_type.object("sliding_attention"), "rope_local_base_freq", context),
      attention.shape.head_size);
  finish(builder, [&](size_t index) {
    const bool usually = (index + 1) % config.count("sliding_window_pattern", 6) != 0;
    AttentionPlan own = attention.sliding(builder, config.count("sliding_window", 0), usually);
    if (own.shape.window > 0) own.rope = local;
    return own;
  });
}

}  // namespace noria
