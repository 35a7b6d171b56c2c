#include "model/builder.h"

namespace noria {

Names gguf_names(const Names& own, const Catalogue& catalogue) {
  const auto if_has = [](const std::string& part, const char* name) { return part.empty() ? "" : name; };
  // Some architectures call the norm before the MLP after the attention that it follows.
  const bool is_renamed = own.after_mixer.empty() && catalogue.has("blk.0.post_attention_norm.weight");
  return {
      .root = "",
      .embedding = "token_embd",
      .layers = "blk.",
      .final_norm = "output_norm",
      .head = "output",
      .mixer_norm = "attn_norm",
      .after_mixer = if_has(own.after_mixer, "post_attention_norm"),
      .mlp_norm = if_has(own.mlp_norm, is_renamed ? "post_attention_norm" : "ffn_norm"),
      .after_mlp = if_has(own.after_mlp, "post_ffw_norm"),
      .attention = "",
      .mlp = "",
      // In a hybrid, the DeltaNets have a tensor of this name.
      .qkv = catalogue.has("blk.0.attn_qkv.weight") && !catalogue.has("blk.0.ssm_a") ? "attn_qkv" : "",
      .attention_output = "attn_output",
      .router = "ffn_gate_inp",
      .shared = "",
      .gate_up = if_has(own.gate_up, "ffn_up"),
      .gate = own.up.empty() ? "ffn_up" : "ffn_gate",
      .up = if_has(own.up, "ffn_up"),
      .down = "ffn_down",
      .shared_suffix = "_shexp",
      .respelled =
          {
              {"wpe", "position_embd"},
              {"q_proj", "attn_q"},
              {"k_proj", "attn_k"},
              {"v_proj", "attn_v"},
              {"q_norm", "attn_q_norm"},
              {"k_norm", "attn_k_norm"},
              {"self_attn.sinks", "attn_sinks.weight"},

              {"kv_a_proj_with_mqa", "attn_kv_a_mqa"},
              {"kv_a_layernorm", "attn_kv_a_norm"},
              {"kv_b_proj", "attn_kv_b"},
              {"k_b_proj", "attn_k_b"},
              {"v_b_proj", "attn_v_b"},
              {"q_a_proj", "attn_q_a"},
              {"q_a_layernorm", "attn_q_a_norm"},
              {"q_b_proj", "attn_q_b"},

              {"linear_attn.", ""},
              {"in_proj_qkvz", "ssm_in"},
              {"in_proj_ba", "ssm_ba"},
              {"in_proj_qkv", "attn_qkv"},
              {"in_proj_z", "attn_gate"},
              {"in_proj_b", "ssm_beta"},
              {"in_proj_a", "ssm_alpha"},
              {"in_proj_qkv_z", "attn_qkv_gate"},
              {"in_proj_b_a", "ssm_beta_alpha"},
              {"conv1d.weight", "ssm_conv1d.weight"},
              {"dt_bias", "ssm_dt.bias"},
              {"A_log", "ssm_a"},
              {"norm.weight", "ssm_norm.weight"},
              {"out_proj", "ssm_out"},

              {"shared_expert_gate", "ffn_gate_inp_shexp"},
              {"gate.e_score_correction_bias", "exp_probs_b.bias"},
              {"experts.gate_up_proj", "ffn_gate_up_exps.weight"},
              {"experts.gate_proj", "ffn_gate_exps.weight"},
              {"experts.up_proj", "ffn_up_exps.weight"},
              {"experts.down_proj", "ffn_down_exps.weight"},
              {"experts.gate_up_proj_bias", "ffn_gate_up_exps.bias"},
              {"experts.gate_proj_bias", "ffn_gate_exps.bias"},
              {"experts.up_proj_bias", "ffn_up_exps.bias"},
              {"experts.down_proj_bias", "ffn_down_exps.bias"},
          },
  };
}

std::optional<std::string> own_path(const std::string& stored_path, const Names& stored, const Names& own) {
  std::map<std::string, std::string> paths;
  const auto pair = [&](const std::string& stored_name, const std::string& prefix,
                        const std::string& own_name) {
    if (!stored_name.empty() && !own_name.empty()) paths.emplace(stored_name, prefix + own_name);
  };
  pair(stored.qkv, own.attention, own.qkv);
  pair(stored.attention_output, own.attention, own.attention_output);
  for (const char* name :
       {"q_proj", "k_proj", "v_proj", "kv_a_proj_with_mqa", "kv_b_proj", "q_a_proj", "q_b_proj"}) {
    if (own.qkv.empty()) pair(stored(name), own.attention, name);
  }
  pair(stored.router, own.mlp, own.router);
  pair(stored("shared_expert_gate"), own.mlp, "shared_expert_gate");
  for (const auto part : {&Names::gate_up, &Names::gate, &Names::up, &Names::down}) {
    pair(stored.*part, own.mlp, own.*part);
    pair(stored.*part + stored.shared_suffix, own.mlp + own.shared, own.*part);
  }
  const auto found = paths.find(stored_path);
  return found == paths.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace noria
