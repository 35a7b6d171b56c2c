// What each GGUF architecture adds to the common settings, with those that its files leave unsaid.

#include <array>

#include "checkpoint/gguf/translation.h"

namespace noria {
namespace {

void nothing_more(Translation& /*file*/) {}

// The converter puts the two halves of each pair of Q and K dimensions side by side.
void permuted(Translation& file) { file.config["rope_scaling"]["gguf_permuted"] = true; }

void experts(Translation& file) {
  file.config["num_local_experts"] = file.count("expert_count");
  file.config["num_experts_per_tok"] = file.count("expert_used_count");
}

void window(Translation& file) {
  file.config["sliding_window"] = file.count_or_null("attention.sliding_window");
}

void alternating_window(Translation& file, size_t period) {
  const std::string key = "attention.sliding_window_pattern";
  Json& types = file.config["layer_types"] = file.by_layer(key, "sliding_attention", "full_attention");
  window(file);
  if (!types.is_null()) return;
  period = file.count(key, period);
  const bool has_window = !file.config["sliding_window"].is_null();
  for (size_t layer = 1; layer <= file.layers; ++layer)
    types.push_back(has_window && layer % period != 0 ? "sliding_attention" : "full_attention");
}

void llama(Translation& file) {
  permuted(file);
  window(file);
  if (!file.config["sliding_window"].is_null()) file.config["model_type"] = "mistral";
  if (file.index("expert_count", 0) == 0) return;
  file.config["model_type"] = "mixtral";
  experts(file);
}

void mistral3(Translation& file) {
  llama(file);
  Json& scaling = file.config["rope_scaling"];
  scaling.update({{"mscale", 1}, {"mscale_all_dim", file.number("rope.scaling.yarn_log_multiplier", 0)}});
  if (!file.has("attention.temperature_scale") || file.config["model_type"] == "mixtral") return;
  file.config["model_type"] = "ministral3";
  scaling["llama_4_scaling_beta"] = file.number("attention.temperature_scale", 0);
}

void gpt2(Translation& file) {
  file.config.update({{"n_positions", file.count("context_length")},
                      {"n_inner", file.count("feed_forward_length")},
                      {"hidden_act", "gelu_new"}});
}

void qwen(Translation& file) {
  file.config.update({{"seq_length", file.count("context_length")},
                      {"rotary_emb_base", file.config["rope_theta"]},
                      {"rotary_pct", file.config["partial_rotary_factor"]}});
}

// For text, the axes of a multimodal RoPE agree.
void qwen_vl(Translation& file) {
  for (const char* key : {"rope.dimension_sections", "n_deepstack_layers"}) file.ignore(key);
}

void qwen3_moe(Translation& file) {
  experts(file);
  const size_t dense = file.index("feed_forward_length", 0);
  file.config["moe_intermediate_size"] =
      file.count("expert_feed_forward_length", dense / file.count("expert_used_count"));
  file.config["norm_topk_prob"] = true;
}

void qwen3_vl_moe(Translation& file) {
  qwen_vl(file);
  qwen3_moe(file);
}

void qwen_shared_expert(Translation& file) {
  qwen3_moe(file);
  file.config["shared_expert_intermediate_size"] =
      file.count("expert_shared_feed_forward_length", file.index("feed_forward_length", 0));
}

void qwen2_moe(Translation& file) {
  qwen_shared_expert(file);
  file.config["norm_topk_prob"] = false;
}

void qwen_hybrid(Translation& file) {
  qwen_vl(file);
  const size_t value_heads = file.count("ssm.time_step_rank");
  file.config.update({
      {"linear_conv_kernel_dim", file.count("ssm.conv_kernel")},
      {"linear_key_head_dim", file.count("ssm.state_size")},
      {"linear_num_key_heads", file.count("ssm.group_count")},
      {"linear_num_value_heads", value_heads},
      {"linear_value_head_dim", file.count("ssm.inner_size") / value_heads},
      {"full_attention_interval", file.count("full_attention_interval", 4)},
      {"layer_types", file.by_layer("attention.recurrent_layers", "linear_attention", "full_attention")},
  });
}

void qwen_hybrid_moe(Translation& file) {
  qwen_hybrid(file);
  qwen_shared_expert(file);
}

// The 27B models, known by their layers, scale scores by another size than their heads'.
void later_gemma(Translation& file, size_t layers_of_27b) {
  const size_t even_share = file.count("embedding_length") / file.count("attention.head_count");
  file.config["query_pre_attn_scalar"] = file.layers == layers_of_27b ? even_share : file.head_size;
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (file.has(key)) file.config[key] = file.number(key, 0) == 0 ? Json() : Json(file.positive(key));
  }
}

void gemma2(Translation& file) {
  later_gemma(file, 46);
  file.require("attention.sliding_window_pattern", 2);
  file.config["sliding_window"] = file.count("attention.sliding_window", 4096);
}

void gemma3(Translation& file) {
  later_gemma(file, 62);
  alternating_window(file, 6);
  file.config["rope_local_base_freq"] = file.positive("rope.freq_base_swa", 10000);
}

// A bias that the file has is used in any case.
void glm(Translation& file) { file.config["attention_bias"] = false; }

// The 13B models, of 40 layers, have ALiBi. Their family knows them by the key that gives their context.
void baichuan(Translation& file) {
  permuted(file);
  file.config["model_max_length"] = file.count("context_length");
  if (file.layers == 40) file.config.erase("max_position_embeddings");
}

void internlm2(Translation& file) {
  permuted(file);
  file.config["bias"] = false;
}

void deepseek_experts(Translation& file) {
  constexpr int softmax = 1;
  constexpr int sigmoid = 2;
  experts(file);
  const bool has_bias = file.stock.find(concat("blk.", file.layers - 1, ".exp_probs_b.bias")) != nullptr;
  file.require("expert_gating_func", has_bias ? sigmoid : softmax);
  const size_t groups = std::max(file.index("expert_group_count", 1), size_t{1});
  file.config.update({
      {"scoring_func", has_bias ? "sigmoid" : "softmax"},
      {"topk_method", has_bias ? "noaux_tc" : "group_limited_greedy"},
      {"n_group", groups},
      {"topk_group", std::max(file.index("expert_group_used_count", groups), size_t{1})},
      {"moe_intermediate_size", file.count("expert_feed_forward_length")},
      {"n_shared_experts", file.index("expert_shared_count", 0)},
      {"first_k_dense_replace", file.index("leading_dense_block_count", 0)},
      {"routed_scaling_factor", file.positive("expert_weights_scale", 1)},
      {"norm_topk_prob", file.flag("expert_weights_norm", false)},
      {"num_nextn_predict_layers", 0},
  });
}

void glm4_moe(Translation& file) {
  deepseek_experts(file);
  file.config["use_qk_norm"] = file.stock.find("blk.0.attn_q_norm.weight") != nullptr;
}

// Files that split attn_kv_b give the latent's sizes as those of the heads, and the true ones apart.
void deepseek2(Translation& file) {
  deepseek_experts(file);
  if (file.config["scoring_func"] == "sigmoid") file.config["model_type"] = "deepseek_v3";
  // Early files of V3 and R1 do not give their groups.
  if (!file.has("expert_group_count") && file.config["model_type"] == "deepseek_v3" &&
      file.count("expert_count") == 256 && file.config["first_k_dense_replace"] == 3) {
    file.config.update({{"n_group", 8}, {"topk_group", 4}});
  }
  file.config.update({
      {"partial_rotary_factor", 1},
      {"q_lora_rank", file.count_or_null("attention.q_lora_rank")},
      {"kv_lora_rank", file.count("attention.kv_lora_rank")},
      {"qk_rope_head_dim", file.turned_size},
      {"qk_nope_head_dim",
       minus_or_zero(file.count("attention.key_length_mla", file.head_size), file.turned_size)},
      {"v_head_dim", file.count("attention.value_length_mla", file.count("attention.value_length"))},
  });
  const double strength = 10 * file.number("rope.scaling.yarn_log_multiplier", 0);
  file.config["rope_scaling"].update({{"mscale", strength}, {"mscale_all_dim", strength}});
}

// Maverick, known by its experts, has no norm of Q and K.
void llama4(Translation& file) {
  experts(file);
  file.config.update({
      {"intermediate_size", file.count("expert_feed_forward_length")},
      {"intermediate_size_mlp", file.count("feed_forward_length")},
      {"interleave_moe_layer_step", file.count("interleave_moe_layer_step")},
      {"use_qk_norm", file.count("expert_count") != 128},
      {"no_rope_layers", file.by_layer("attention.rope_pattern", 1, 0)},
  });
  // 0 would turn its chunks off.
  file.require("attention.sliding_window", 8192);
}

void gpt_oss(Translation& file) {
  experts(file);
  alternating_window(file, 2);
  file.config["intermediate_size"] = file.count("expert_feed_forward_length");
  file.config["rope_scaling"]["truncate"] = file.flag("rope.scaling.yarn_truncate", false);
}

struct Entry {
  std::string_view architecture;
  const char* model_type;
  void (*translate)(Translation&) = nothing_more;
};

constexpr std::array entries{
    Entry{"llama", "llama", llama},
    Entry{"mistral3", "mistral", mistral3},
    Entry{"gpt2", "gpt2", gpt2},
    Entry{"qwen", "qwen", qwen},
    Entry{"qwen2", "qwen2"},
    Entry{"qwen2vl", "qwen2_vl_text", qwen_vl},
    Entry{"qwen2moe", "qwen2_moe", qwen2_moe},
    Entry{"qwen3", "qwen3"},
    Entry{"qwen3moe", "qwen3_moe", qwen3_moe},
    Entry{"qwen3vl", "qwen3_vl_text", qwen_vl},
    Entry{"qwen3vlmoe", "qwen3_vl_moe_text", qwen3_vl_moe},
    Entry{"qwen3next", "qwen3_next", qwen_hybrid_moe},
    Entry{"qwen35", "qwen3_5_text", qwen_hybrid},
    Entry{"qwen35moe", "qwen3_5_moe_text", qwen_hybrid_moe},
    Entry{"phi2", "phi"},
    Entry{"phi3", "phi3", window},
    Entry{"gemma", "gemma"},
    Entry{"gemma2", "gemma2", gemma2},
    Entry{"gemma3", "gemma3_text", gemma3},
    Entry{"chatglm", "glm", glm},
    Entry{"glm4", "glm4", glm},
    Entry{"glm4moe", "glm4_moe", glm4_moe},
    Entry{"baichuan", "baichuan", baichuan},
    Entry{"internlm2", "internlm2", internlm2},
    Entry{"deepseek2", "deepseek_v2", deepseek2},
    Entry{"llama4", "llama4_text", llama4},
    Entry{"gpt-oss", "gpt_oss", gpt_oss},
};

}  // namespace

Json translate_gguf(const GgufHeader& header, Stock& stock) {
  const Config settings = header.settings();
  if (settings.text("general.type", "model") != "model") settings.refuse("general.type", "not a model");
  const std::string architecture = settings.text("general.architecture");
  const auto* entry = std::find_if(entries.begin(), entries.end(),
                                   [&](const Entry& known) { return known.architecture == architecture; });
  if (entry == entries.end()) settings.refuse("general.architecture", "which Noria does not run");
  Translation file(header, stock, architecture);
  file.read_sizes();
  file.read_rope();
  file.config["model_type"] = entry->model_type;
  entry->translate(file);
  file.refuse_the_rest();
  return std::move(file.config);
}

}  // namespace noria
