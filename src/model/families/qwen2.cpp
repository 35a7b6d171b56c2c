#include <algorithm>

#include "model/parts/attention.h"
#include "model/parts/delta_net.h"
#include "model/parts/mlp.h"

namespace noria {

namespace {

// What differs among Qwen 2 and its successors.
struct Variant {
  int generation = 2;
  bool has_experts = false;
  bool has_shared_expert = false;
  bool is_hybrid = false;  // Most layers are Gated DeltaNets, and attention is gated.
  bool groups_projections = false;
};

bool usually_slides(const Config& config, const Variant& variant, size_t index) {
  const size_t boundary = config.index("max_window_layers", 28);
  if (!variant.has_experts) return index >= boundary;
  return variant.generation > 2 || (index % 2 == 0 && index < boundary);
}

void add_feed_forward(Builder& builder, const Variant& variant, size_t index) {
  const Config& config = builder.config;
  const std::vector<size_t> dense = config.indices("mlp_only_layers");
  if (!variant.has_experts || std::find(dense.begin(), dense.end(), index) != dense.end() ||
      (index + 1) % config.count("decoder_sparse_step", 1) != 0) {
    return add_mlp(builder, builder.width("intermediate_size"));
  }
  ExpertsPlan experts(builder, "moe_intermediate_size");
  experts.routing.normalised = config.flag("norm_topk_prob", variant.is_hybrid);
  experts.gates_shared = variant.has_shared_expert;
  if (variant.has_shared_expert) experts.shared_inner = builder.width("shared_expert_intermediate_size");
  add_experts(builder, experts);
}

void describe(Builder& builder, const Variant& variant) {
  builder.set_defaults(R"({"max_position_embeddings": 32768, "sliding_window": 4096})");
  const Config& config = builder.config;
  builder.names.shared = "shared_expert.";
  builder.norms_add_one = builder.has_partial_rope = variant.is_hybrid;
  builder.begin();
  builder.catalogue.stock.skip_all_under("mtp.");  // A draft layer.

  AttentionPlan attention = AttentionPlan::with_rope(builder);
  // Dual chunk attention is ordinary attention within its first chunk.
  if (const Config dual = config.object("dual_chunk_attention_config"); !dual.keys().empty()) {
    const size_t size = dual.count("chunk_size");
    const size_t plain = std::min({builder.model.context, size - dual.count("local_size", {}, size - 1),
                                   dual.count("original_max_position_embeddings", size)});
    builder.set_context(plain, plain);
  }
  attention.gated = variant.is_hybrid;
  attention.head_norms = variant.generation > 2;
  attention.output_bias = variant.generation > 2 && config.flag("attention_bias", false);
  attention.qkv_bias = variant.generation > 2 ? attention.output_bias : config.flag("qkv_bias", true);
  const size_t window = config.flag("use_sliding_window", false) ? config.count("sliding_window", 0) : 0;

  builder.for_each_layer([&](size_t index) {
    if (!variant.is_hybrid) {
      add_attention(builder, attention.sliding(builder, window, usually_slides(config, variant, index)));
    } else if (builder.layer_is("linear_attention",
                                (index + 1) % config.count("full_attention_interval", 4) != 0)) {
      add_delta_net(builder, variant.groups_projections);
    } else {
      add_attention(builder, attention);
    }
    add_feed_forward(builder, variant, index);
  });
  builder.finish();
}

void describe_hybrid(Builder& builder, bool has_experts, bool groups_projections) {
  builder.set_defaults(R"({"head_dim": 256, "partial_rotary_factor": 0.25})");
  builder.config.require_default("attn_output_gate", "true");
  builder.config.require_default("use_sliding_window", "false");
  describe(builder, {3, has_experts, has_experts, true, groups_projections});
}

}  // namespace

void describe_qwen2(Builder& builder) { describe(builder, {}); }

void describe_qwen2_vl(Builder& builder) {
  builder.adapter_root = multimodal_root;
  builder.set_defaults(R"({"rope_theta": 1e6, "rms_norm_eps": 1e-5, "max_window_layers": 80})");
  describe(builder, {});
}

void describe_qwen2_moe(Builder& builder) {
  describe(builder, {.has_experts = true, .has_shared_expert = true});
}

void describe_qwen3(Builder& builder) {
  builder.set_defaults(R"({"head_dim": 128})");
  describe(builder, {.generation = 3});
}

void describe_qwen3_moe(Builder& builder) { describe(builder, {.generation = 3, .has_experts = true}); }

void describe_qwen3_vl(Builder& builder) {
  builder.adapter_root = multimodal_root;
  builder.set_defaults(R"({"rope_theta": 5e5})");
  describe_qwen3(builder);
}

void describe_qwen3_vl_moe(Builder& builder) {
  builder.adapter_root = multimodal_root;
  builder.set_defaults(R"({"rope_theta": 5e5, "norm_topk_prob": true})");
  builder.config.require_default("norm_topk_prob", "true");
  describe_qwen3_moe(builder);
}

void describe_qwen3_next(Builder& builder) { describe_hybrid(builder, true, true); }

void describe_qwen3_5(Builder& builder) { describe_hybrid(builder, false, false); }

void describe_qwen3_5_moe(Builder& builder) {
  builder.config.require_default("norm_topk_prob", "true");
  describe_hybrid(builder, true, false);
}

}  // namespace noria
