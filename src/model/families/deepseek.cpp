#include "model/parts/attention.h"
#include "model/parts/latent_attention.h"
#include "model/parts/mlp.h"

namespace noria {

namespace {

ExpertsPlan plan_experts(const Builder& builder) {
  const Config& config = builder.config;
  ExpertsPlan experts(builder, "moe_intermediate_size");
  Routing& routing = experts.routing;
  const std::string method = config.choice("topk_method", {"greedy", "group_limited_greedy", "noaux_tc"});
  const bool sigmoid = config.choice("scoring_func", {"softmax", "sigmoid"}) == "sigmoid";
  experts.choice_bias = method == "noaux_tc";
  if (experts.choice_bias != sigmoid)
    config.refuse("scoring_func", "which Noria does not implement with " + method);
  experts.shared_inner = config.index("n_shared_experts", 0) * experts.inner;
  routing.scoring = sigmoid ? Routing::Scoring::sigmoid : Routing::Scoring::softmax;
  routing.normalised = config.flag("norm_topk_prob", sigmoid);
  routing.scale = static_cast<float>(config.positive("routed_scaling_factor", 1));
  // V2's own code then skips the factor, and transformers skips the normalising.
  if (routing.normalised && !sigmoid) config.refuse("norm_topk_prob");
  if (method == "greedy") return experts;

  routing.groups = config.count("n_group", 1, experts.count);
  routing.kept_groups = config.count("topk_group", 1, routing.groups);
  routing.ranked_by = sigmoid ? 2 : 1;
  const size_t size = experts.count / routing.groups;
  if (experts.count % routing.groups != 0 || size < routing.ranked_by ||
      size * routing.kept_groups < routing.chosen || routing.kept_groups > routing.groups) {
    fail(config.file(), " gives n_group and topk_group that do not suit its ", experts.count, " experts");
  }
  return experts;
}

void describe(Builder& builder, const std::function<void()>& add_mixer) {
  const Config& config = builder.config;
  config.require_default("moe_layer_freq", "1");
  config.require_default("mlp_bias", "false");
  const ExpertsPlan experts = plan_experts(builder);
  builder.for_each_layer([&](size_t index) {
    add_mixer();
    if (index < config.index("first_k_dense_replace", 0))
      return add_mlp(builder, builder.width("intermediate_size"));
    add_experts(builder, experts);
  });
  builder.finish();
  // Draft layers are stored after the last.
  const size_t drafts = config.index("num_nextn_predict_layers", config.index("num_mtp_layers", 0));
  for (size_t i = 0; i < std::min(drafts, Builder::most_layers); ++i)
    builder.catalogue.stock.skip_all_under(builder.layer_prefix(builder.layer_count() + i));
}

void default_to_v3_routing(Builder& builder) {
  builder.set_defaults(R"({"topk_method": "noaux_tc", "scoring_func": "sigmoid", "n_shared_experts": 1,
      "num_experts_per_tok": 8, "num_mtp_layers": 1})");
}

}  // namespace

void describe_deepseek_v2(Builder& builder) {
  builder.set_defaults(R"({"max_position_embeddings": 2048, "q_lora_rank": 1536, "kv_lora_rank": 512,
      "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "n_shared_experts": 2})");
  builder.begin();
  describe(builder, [&] { add_latent_attention(builder); });
}

// Also R1 and Kimi K2.
void describe_deepseek_v3(Builder& builder) {
  builder.set_defaults(R"({"max_position_embeddings": 4096, "routed_scaling_factor": 2.5, "n_group": 8,
      "topk_group": 4, "first_k_dense_replace": 3})");
  default_to_v3_routing(builder);
  describe_deepseek_v2(builder);
}

// GLM-4.5 has DeepSeek V3's experts and ordinary attention.
void describe_glm4_moe(Builder& builder) {
  builder.set_defaults(
      R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5,
      "first_k_dense_replace": 1})");
  default_to_v3_routing(builder);
  builder.has_partial_rope = true;
  builder.begin();
  AttentionPlan attention = AttentionPlan::with_rope(builder);
  attention.qkv_bias = builder.config.flag("attention_bias", false);
  attention.head_norms = builder.config.flag("use_qk_norm", false);
  describe(builder, [&] { add_attention(builder, attention); });
}

}  // namespace noria
