#include <algorithm>

#include "model/parts/attention.h"
#include "model/parts/mlp.h"

namespace noria {

// Most layers attend within chunks. The others have no RoPE, see everything, and enlarge their queries with
// position.
void describe_llama4(Builder& builder) {
  builder.set_defaults(
      R"({"head_dim": 128, "rms_norm_eps": 1e-5, "rope_theta": 5e5, "attention_chunk_size": 8192,
      "max_position_embeddings": 131072, "num_experts": 16, "num_experts_per_tok": 1})");
  const Config& config = builder.config;
  builder.names.mlp = "feed_forward.";
  builder.names.router = "router";
  builder.names.shared = "shared_expert.";
  builder.adapter_root = builder.is_gguf() ? "language_model.model." : "";
  builder.begin();

  AttentionPlan attention = AttentionPlan::with_rope(builder, Pairing::neighbours);
  attention.qkv_bias = attention.output_bias = config.flag("attention_bias", false);
  const size_t chunk = config.count("attention_chunk_size", 0);
  const double gain = config.number("attn_scale", 0.1);
  const size_t period = config.count("floor_scale", 8192);
  builder.model.query_scale = [=](size_t position) { return stepped_scale(gain, (position + 1) / period); };
  // Early uploads write 4 for true.
  const bool tunes = config.is_number("attn_temperature_tuning")
                         ? config.number("attn_temperature_tuning") != 0
                         : config.flag("attn_temperature_tuning", true);
  // Despite its name, 1 marks a layer that has RoPE.
  const std::vector<size_t> ropes = config.indices("no_rope_layers");
  if (!ropes.empty() && ropes.size() < builder.layer_count())
    config.refuse("no_rope_layers", "which is too short");

  ExpertsPlan experts(builder, "intermediate_size");
  experts.routing.scoring = Routing::Scoring::sigmoid;
  experts.routing.weighs_input = true;
  experts.shared_inner = experts.inner;
  const std::vector<size_t> sparse = config.indices("moe_layers");

  builder.for_each_layer([&](size_t index) {
    const bool has_rope =
        ropes.empty() ? (index + 1) % config.count("no_rope_layer_interval", 4) != 0 : ropes[index] != 0;
    Attention& own = add_attention(builder, attention);
    if (builder.layer_is("chunked_attention", has_rope)) own.shape.chunk = chunk;
    if (!has_rope) own.rope.reset();
    own.scales_queries = tunes && !has_rope;
    own.norms_follow_rope = true;
    if (has_rope && config.flag("use_qk_norm", true))
      own.query_norm = own.key_norm = Norm{NormKind::rms, builder.epsilon};

    const bool is_sparse = config.has("moe_layers")
                               ? std::find(sparse.begin(), sparse.end(), index) != sparse.end()
                               : (index + 1) % config.count("interleave_moe_layer_step", 1) == 0;
    if (is_sparse) return add_experts(builder, experts);
    add_mlp(builder, builder.width("intermediate_size_mlp"));
  });
  builder.finish();
}

}  // namespace noria
