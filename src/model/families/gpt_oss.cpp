#include "model/parts/attention.h"
#include "model/parts/mlp.h"

namespace noria {

// Attention has sinks, every other layer slides, and the experts have biases and a clamped activation.
void describe_gpt_oss(Builder& builder) {
  builder.set_defaults(R"({"head_dim": 64, "rms_norm_eps": 1e-5, "rope_theta": 150000, "sliding_window": 128,
      "max_position_embeddings": 131072, "num_experts_per_tok": 4, "rope_parameters": {"rope_type": "yarn",
      "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}})");
  const Config& config = builder.config;
  builder.names.router = "router";
  builder.begin();
  builder.model.activation = {Activation::Kind::clamped_swish,
                              static_cast<float>(config.positive("swiglu_limit", 7)),
                              static_cast<float>(config.positive("swiglu_alpha", 1.702))};
  AttentionPlan attention = AttentionPlan::with_rope(builder);
  attention.qkv_bias = attention.output_bias = config.flag("attention_bias", true);
  ExpertsPlan experts(builder, "intermediate_size");
  experts.routing.normalised = experts.biases = experts.interleaved = true;
  builder.for_each_layer([&](size_t index) {
    Attention& own =
        add_attention(builder, attention.sliding(builder, config.count("sliding_window", 0), index % 2 == 0));
    own.sinks = builder.vector(builder.in_layer(builder.names("self_attn.sinks")), {attention.shape.heads});
    add_experts(builder, experts);
  });
  builder.finish();
}

}  // namespace noria
