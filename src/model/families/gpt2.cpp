#include "model/parts/attention.h"
#include "model/parts/mlp.h"

namespace noria {

// GPT-2: learned positions, LayerNorm, an ungated MLP, and biased matrices stored input-major.
void describe_gpt2(Builder& builder) {
  builder.set_defaults(
      R"({"n_embd": 768, "n_head": 12, "n_layer": 12, "n_positions": 1024, "vocab_size": 50257,
      "layer_norm_epsilon": 1e-5, "activation_function": "gelu_new", "tie_word_embeddings": true})");
  const Config& config = builder.config;
  Catalogue& catalogue = builder.catalogue;
  config.require_default("add_cross_attention", "false");
  config.require_default("pruned_heads", "{}");
  catalogue.assume_by_default("F32");
  builder.keys = {.hidden = "n_embd",
                  .layers = "n_layer",
                  .epsilon = "layer_norm_epsilon",
                  .activation = "activation_function",
                  .heads = "n_head"};
  builder.names = {
      .root = catalogue.has("wte.weight") ? "" : "transformer.",  // The original release has no prefix.
      .embedding = "wte",
      .layers = "h.",
      .final_norm = "ln_f",
      .mixer_norm = "ln_1",
      .mlp_norm = "ln_2",
      .attention = "attn.",
      .qkv = "c_attn",
      .attention_output = "c_proj",
      .gate = "c_fc",
      .up = "",
      .down = "c_proj"};
  builder.adapter_root = "transformer.";
  builder.norm_kind = NormKind::layer;
  builder.layout = Layout::input_major;
  builder.begin();

  const size_t hidden = builder.model.hidden;
  const size_t positions = config.count("n_positions");
  builder.set_context(positions, positions);
  builder.model.position_embedding = catalogue.matrix(builder.names.root + builder.names("wpe") + ".weight",
                                                      positions, hidden, Catalogue::Role::table);
  AttentionPlan attention(builder);
  if (hidden % attention.shape.heads != 0) config.refuse("n_head", "which does not divide n_embd");
  attention.qkv_bias = attention.output_bias = true;
  if (!config.flag("scale_attn_weights", true)) attention.shape.scale = 1;

  builder.for_each_layer([&](size_t index) {
    // These two hold the causal mask.
    catalogue.stock.skip(builder.in_layer("attn.bias"));
    catalogue.stock.skip(builder.in_layer("attn.masked_bias"));
    AttentionShape& shape = add_attention(builder, attention).shape;
    if (config.flag("scale_attn_by_inverse_layer_idx", false)) shape.scale /= static_cast<float>(index + 1);
    add_mlp(builder, builder.width("n_inner", 4 * hidden), true);
  });
  builder.finish();
}

}  // namespace noria
