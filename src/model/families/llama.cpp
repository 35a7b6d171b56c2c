#include "model/builder.h"

namespace noria {

// Llama 2 to 3.3, and models of the same build, such as SmolLM2.
void describe_llama(Builder& builder) {
  const Config& config = builder.config;
  Architecture& model = builder.model;
  config.require_default("rope_interleaved", "false");
  config.require_default("sliding_window");

  const size_t hidden = model.hidden = builder.width("hidden_size", 4096);
  const size_t inner = builder.width("intermediate_size", 11008);
  const size_t heads = builder.width("num_attention_heads", 32);
  const size_t kv_heads = builder.width("num_key_value_heads", heads);
  const size_t head_size = builder.width("head_dim", hidden / heads);
  const bool attention_bias = config.flag("attention_bias", false);
  const bool mlp_bias = config.flag("mlp_bias", false);
  model.vocabulary = config.count("vocab_size", 32000);
  model.norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-6));
  model.token_embedding = builder.catalogue.matrix("model.embed_tokens.weight", model.vocabulary, hidden);
  builder.set_activation("hidden_act", "silu");
  const AttentionShape attention = builder.attention(heads, kv_heads, head_size);
  builder.set_rope(head_size, config.count("max_position_embeddings", 2048));

  for (size_t i = 0; i < config.count("num_hidden_layers", 32, Builder::most_layers); ++i) {
    const std::string layer = concat("model.layers.", i, ".");
    builder.catalogue.skip(layer + "self_attn.rotary_emb.inv_freq");
    model.layers.push_back({
        .attention_norm = builder.norm(layer + "input_layernorm"),
        .attention = attention,
        .qkv = {builder.linear(layer + "self_attn.q_proj", heads * head_size, hidden, attention_bias),
                builder.linear(layer + "self_attn.k_proj", kv_heads * head_size, hidden, attention_bias),
                builder.linear(layer + "self_attn.v_proj", kv_heads * head_size, hidden, attention_bias)},
        .attention_output = {builder.linear(layer + "self_attn.o_proj", hidden, heads * head_size,
                                            attention_bias)},
        .mlp_norm = builder.norm(layer + "post_attention_layernorm"),
        .mlp_input = {builder.linear(layer + "mlp.gate_proj", inner, hidden, mlp_bias),
                      builder.linear(layer + "mlp.up_proj", inner, hidden, mlp_bias)},
        .mlp_output = {builder.linear(layer + "mlp.down_proj", hidden, inner, mlp_bias)},
    });
  }
  model.final_norm = builder.norm("model.norm");
  builder.set_head("lm_head", false);
}

}  // namespace noria
