#include "model/parts/attention.h"
#include "model/parts/mlp.h"

namespace noria {

// Phi-1 to Phi-2: LayerNorm, biases everywhere, and an ungated MLP that runs beside the attention.
void describe_phi(Builder& builder) {
  builder.set_defaults(R"({"hidden_act": "gelu_new", "layer_norm_eps": 1e-5, "partial_rotary_factor": 0.5,
      "max_position_embeddings": 2048})");
  builder.config.require_default("qk_layernorm", "false");
  builder.keys.epsilon = "layer_norm_eps";
  builder.names = {.final_norm = "final_layernorm",
                   .mlp_norm = "",
                   .attention_output = "dense",
                   .gate = "fc1",
                   .up = "",
                   .down = "fc2"};
  builder.norm_kind = NormKind::layer;
  builder.head_bias = true;
  builder.has_partial_rope = true;
  builder.begin();
  AttentionPlan attention = AttentionPlan::with_rope(builder);
  attention.qkv_bias = attention.output_bias = true;
  builder.for_each_layer([&](size_t) {
    add_attention(builder, attention);
    add_mlp(builder, builder.width("intermediate_size"), true);
  });
  builder.finish();
}

// Phi-3 to Phi-4: Llama with fused projections.
void describe_phi3(Builder& builder) {
  builder.set_defaults(
      R"({"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096})");
  const Config& config = builder.config;
  builder.names.qkv = "qkv_proj";
  builder.names.gate_up = "gate_up_proj";
  builder.has_partial_rope = true;
  builder.begin();
  AttentionPlan attention(builder);
  attention.use_rope(builder, RopeSettings(config, config.count("max_position_embeddings"),
                                           {{"su", "longrope"}, {"yarn", "longrope"}}));
  builder.for_each_layer([&](size_t) {
    add_attention(builder, attention.sliding(builder, config.count("sliding_window", 0), true));
    add_mlp(builder, builder.width("intermediate_size"));
  });
  builder.finish();
}

}  // namespace noria
