#include "model/builder.h"

namespace noria {

// GPT-2: learned positions, LayerNorm, an ungated MLP, and biased matrices stored input-major.
void describe_gpt2(Builder& builder) {
  const Config& config = builder.config;
  Catalogue& catalogue = builder.catalogue;
  Architecture& model = builder.model;
  config.require_default("add_cross_attention", "false");
  config.require_default("pruned_heads", "{}");

  const size_t hidden = model.hidden = builder.width("n_embd", 768);
  const size_t inner = builder.width("n_inner", 4 * hidden);
  const size_t heads = builder.width("n_head", 12);
  const size_t positions = config.count("n_positions", 1024);
  if (hidden % heads != 0) fail("config.json gives ", heads, " heads, which does not divide n_embd");
  model.vocabulary = config.count("vocab_size", 50257);
  model.norm_kind = NormKind::layer;
  model.norm_epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5));
  builder.set_activation("activation_function", "gelu_new");
  builder.set_context(positions, positions);

  // The original release has no prefix; later saves do.
  const std::string root = catalogue.has("wte.weight") ? "" : "transformer.";
  model.token_embedding = catalogue.matrix(root + "wte.weight", model.vocabulary, hidden);
  model.position_embedding = catalogue.matrix(root + "wpe.weight", positions, hidden);

  for (size_t i = 0; i < config.count("n_layer", 12, Builder::most_layers); ++i) {
    const std::string layer = concat(root, "h.", i, ".");
    const auto linear = [&](const char* name, size_t outputs, size_t inputs) {
      return Projection{builder.linear(layer + name, outputs, inputs, true, Layout::input_major)};
    };
    // These two hold the causal mask.
    catalogue.skip(layer + "attn.bias");
    catalogue.skip(layer + "attn.masked_bias");
    AttentionShape attention = builder.attention(heads, heads, hidden / heads);
    if (!config.flag("scale_attn_weights", true)) attention.scale = 1;
    if (config.flag("scale_attn_by_inverse_layer_idx", false)) attention.scale /= static_cast<float>(i + 1);
    model.layers.push_back({
        .attention_norm = builder.norm(layer + "ln_1"),
        .attention = attention,
        .qkv = linear("attn.c_attn", 3 * hidden, hidden),
        .attention_output = linear("attn.c_proj", hidden, hidden),
        .mlp_norm = builder.norm(layer + "ln_2"),
        .mlp_input = linear("mlp.c_fc", inner, hidden),
        .mlp_output = linear("mlp.c_proj", hidden, inner),
    });
  }
  model.final_norm = builder.norm(root + "ln_f");
  builder.set_head("lm_head", true);
}

}  // namespace noria
