#include <algorithm>

#include "model/parts/attention.h"
#include "model/parts/mlp.h"

namespace noria {

namespace {

void finish(Builder& builder, const AttentionPlan& attention, const std::string& inner_key) {
  builder.for_each_layer([&](size_t) {
    add_attention(builder, attention);
    add_mlp(builder, builder.width(inner_key), attention.output_bias);
  });
  builder.finish();
}

// ChatGLM2-32k divides positions by its ratio of 16, where later models multiply the base. No key says which.
bool divides_positions(const Config& config) {
  std::string name = config.text("_name_or_path", "");
  std::transform(name.begin(), name.end(), name.begin(), [](unsigned char c) { return std::tolower(c); });
  const auto mentions = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (config.number("rope_ratio", 1) == 16 && !mentions("chatglm2") && !mentions("chatglm3") &&
      !mentions("glm-4"))
    config.refuse("rope_ratio", "which ChatGLM 2 and 3 read differently; name the model in _name_or_path");
  return mentions("chatglm2");
}

}  // namespace

// GLM-4 as transformers stores it. RoPE turns neighbours in the first half of each head.
void describe_glm(Builder& builder) {
  builder.set_defaults(R"({"head_dim": 128, "rms_norm_eps": 1.5625e-7, "partial_rotary_factor": 0.5,
      "max_position_embeddings": 131072})");
  builder.names.gate_up = "gate_up_proj";
  builder.has_partial_rope = true;
  builder.begin();
  AttentionPlan attention = AttentionPlan::with_rope(builder, Pairing::neighbours);
  attention.qkv_bias = builder.config.flag("attention_bias", true);
  finish(builder, attention, "intermediate_size");
}

void describe_glm4(Builder& builder) {
  builder.names.after_mixer = "post_self_attn_layernorm";
  builder.names.after_mlp = "post_mlp_layernorm";
  describe_glm(builder);
}

// ChatGLM 2 and 3, and GLM-4 as first released.
void describe_chatglm(Builder& builder) {
  builder.set_defaults(
      R"({"layernorm_epsilon": 1e-5, "kv_channels": 128, "seq_length": 2048, "multi_query_group_num": 1})");
  const Config& config = builder.config;
  for (const char* key : {"position_encoding_2d", "pre_seq_len"}) config.require_default(key);
  for (const char* key : {"rmsnorm", "post_layer_norm", "original_rope"}) config.require_default(key, "true");
  config.require_default("apply_residual_connection_post_layernorm", "false");
  config.require_default("quantization_bit", "0");
  builder.keys = {.layers = "num_layers",
                  .vocabulary = "padded_vocab_size",
                  .epsilon = "layernorm_epsilon",
                  .head_size = "kv_channels"};
  if (config.flag("multi_query_attention", false)) builder.keys.kv_heads = "multi_query_group_num";
  builder.names = {.root = "transformer.",
                   .embedding = "embedding.word_embeddings",
                   .layers = "encoder.layers.",
                   .final_norm = "encoder.final_layernorm",
                   .head = "transformer.output_layer",
                   .attention = "self_attention.",
                   .qkv = "query_key_value",
                   .attention_output = "dense",
                   .gate_up = "dense_h_to_4h",
                   .down = "dense_4h_to_h"};
  builder.has_partial_rope = true;
  builder.begin();
  builder.catalogue.stock.skip("transformer.rotary_pos_emb.inv_freq");

  RopeSettings rope(config, config.count("seq_length"));
  rope.share = 0.5;
  rope.pairing = Pairing::neighbours;
  (divides_positions(config) ? rope.slowing : rope.base) *= config.positive("rope_ratio", 1);
  AttentionPlan attention(builder);
  attention.use_rope(builder, rope);
  attention.output_bias = config.flag("add_bias_linear", false);
  attention.qkv_bias = attention.output_bias || config.flag("add_qkv_bias", false);
  finish(builder, attention, "ffn_hidden_size");
}

}  // namespace noria
