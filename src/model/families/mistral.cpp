#include "model/parts/attention.h"
#include "model/parts/mlp.h"

namespace noria {

namespace {

// Llama with a sliding window.
void describe(Builder& builder, const std::function<void()>& add_feed_forward) {
  builder.set_defaults(R"({"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 32000, "max_position_embeddings": 131072})");
  builder.begin();
  const AttentionPlan attention = AttentionPlan::with_rope(builder);
  builder.for_each_layer([&](size_t) {
    const size_t window = builder.config.count("sliding_window", 0);
    add_attention(builder, attention.sliding(builder, window, true)).scales_queries =
        builder.model.query_scale != nullptr;
    add_feed_forward();
  });
  builder.finish();
}

}  // namespace

void describe_mistral(Builder& builder) {
  builder.set_defaults(R"({"sliding_window": 4096})");
  describe(builder, [&] { add_mlp(builder, builder.width("intermediate_size")); });
}

// Its queries grow with each multiple of the original context.
void describe_ministral3(Builder& builder) {
  builder.set_defaults(
      R"({"sliding_window": null, "head_dim": 128, "rms_norm_eps": 1e-5, "vocab_size": 131072,
      "num_hidden_layers": 34, "max_position_embeddings": 262144})");
  const Config scaling = RopeSettings::scaling_of(builder.config);
  const double gain = scaling.number("llama_4_scaling_beta");
  const size_t period = scaling.count("original_max_position_embeddings");
  builder.model.query_scale = [=](size_t position) { return stepped_scale(gain, position / period); };
  describe_mistral(builder);
}

void describe_mixtral(Builder& builder) {
  builder.set_defaults(
      R"({"rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_experts": 8, "num_experts_per_tok": 2})");
  Names& names = builder.names;
  if (!builder.catalogue.has(builder.layer_prefix(0) + "mlp.gate.weight")) names.mlp = "block_sparse_moe.";
  names.gate = "w1";
  names.up = "w3";
  names.down = "w2";
  describe(builder, [&] {
    ExpertsPlan experts(builder, "intermediate_size");
    experts.routing.normalised = true;
    add_experts(builder, experts);
  });
}

}  // namespace noria
