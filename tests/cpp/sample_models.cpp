#include "sample_models.h"

#include "checkpoint/catalogue.h"
#include "checkpoint/gguf/checkpoint.h"
#include "model/family.h"

namespace noria::testing {
namespace {

using Claim = Catalogue::Claim;

constexpr size_t group = 32;

std::vector<Claim> claims_of(const Config& config, std::optional<Stock> gguf = {}) {
  const Family family(config, "");
  Catalogue catalogue = gguf ? Catalogue::of_gguf(config, std::move(*gguf)) : Catalogue(family.config());
  std::vector<Claim> claims;
  catalogue.claims = &claims;
  const std::string error = error_of([&] { family.describe(catalogue, 0); });
  EXPECT_TRUE(mentions(error, gguf ? "lacks the tensor" : "no error"));
  return claims;
}

Shape stored_shape(const Claim& claim) {
  const auto& [name, rows, columns, stacked] = claim.wanted;
  return claim.shape.value_or(
      claim.wanted.each(claim.layout == Layout::input_major ? Shape{columns, rows} : Shape{rows, columns}));
}

SampleTensors quantised(const Claim& claim, const std::string& method) {
  const Wanted& wanted = claim.wanted;
  const auto& [name, rows, columns, stacked] = wanted;
  const size_t groups = columns / group;
  const auto of = SampleTensor::of;
  if (method == "fp8") {
    return {of(name, "F8_E4M3", {rows, columns}),
            of(name + "_scale_inv", "F32", {divide_up(rows, group), groups})};
  }
  if (method == "mxfp4") {
    return {of(name + "_blocks", "U8", wanted.each({rows, groups, 16})),
            of(name + "_scales", "U8", wanted.each({rows, groups}))};
  }
  if (method == "noria") return {of(name + ".Q8_0", "U8", {rows, groups * 34})};
  if (method == "compressed-tensors") {
    return {of(name + "_packed", "I32", {rows, columns / 8}), of(name + "_scale", "F16", {rows, groups}),
            of(name + "_zero_point", "I32", {rows / 8, groups})};
  }
  if (method == "bitsandbytes") {
    const std::string state = Json{{"blocksize", 64}, {"shape", {rows, columns}}}.dump();
    return {of(name, "U8", {rows * columns / 2, 1}),
            of(name + ".absmax", "F32", {rows * columns / 64}),
            of(name + ".quant_map", "F32", {16}),
            {name + ".quant_state.bitsandbytes__nf4", "U8", {state.size()}, state}};
  }
  SampleTensors tensors{of(wanted.beside("qweight"), "I32",
                           method == "awq" ? Shape{columns, rows / 8} : Shape{columns / 8, rows}),
                        of(wanted.beside("scales"), "F16", {groups, rows}),
                        of(wanted.beside("qzeros"), "I32", {groups, rows / 8})};
  if (method == "gptq")
    tensors.push_back({wanted.beside("g_idx"), "I32", {columns}, std::string(4 * columns, 0)});
  return tensors;
}

// The members of a JSON object, for a mixture.
const char* const experts = R"("num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32)";

}  // namespace

SampleModel SampleModel::of(const std::string& own) {
  SampleModel model{Json::parse(R"({"model_type": "llama", "hidden_size": 64, "intermediate_size": 32,
      "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32,
      "vocab_size": 40, "max_position_embeddings": 128, "eos_token_id": [1, 2], "dtype": "bfloat16"})"),
                    {}};
  model.settings.update(Json::parse(own));
  const std::string method = model.settings.value("/quantization_config/quant_method"_json_pointer, "");
  for (const Claim& claim : claims_of(Config::parse(model.settings.dump(), "config.json"))) {
    const SampleTensors stored =
        claim.weight.format.is_plain()
            ? SampleTensors{SampleTensor::of(claim.wanted.name, "BF16", stored_shape(claim))}
            : quantised(claim, method);
    model.tensors.insert(model.tensors.end(), stored.begin(), stored.end());
  }
  return model;
}

SampleModel SampleModel::of_gguf(const std::string& architecture, const std::string& own) {
  Json prefixed = Json::parse(R"({"block_count": 2, "embedding_length": 64, "feed_forward_length": 32,
      "attention.head_count": 2, "attention.head_count_kv": 1, "context_length": 128,
      "attention.layer_norm_rms_epsilon": 1e-5, "rope.freq_base": 1e4, "rope.dimension_count": 32})");
  prefixed.update(Json::parse(own));
  SampleModel model{Json::parse(R"({"general.alignment": 32, "general.sampling.temp": 0.5, "split.count": 1,
      "general.sampling.top_k": 5, "tokenizer.ggml.tokens": ["a", "<eos>"], "tokenizer.ggml.scores": [0.5, 1.5],
      "tokenizer.ggml.eos_token_id": 1})"),
                    {SampleTensor::of("token_embd.weight", "F16", {40, 64})}};
  model.settings["general.architecture"] = architecture;
  for (const auto& [key, value] : prefixed.items()) model.settings[concat(architecture, ".", key)] = value;

  const TemporaryFolder folder;
  auto begun = GgufCheckpoint::open(folder.write("m", gguf_file(model.settings, model.tensors).bytes), true);
  if (!begun) fail("the sample is no GGUF");
  model.tensors.clear();
  for (const Claim& claim : claims_of(begun->config, std::move(begun->stock))) {
    const char* blocks = model.tensors.size() % 2 == 0 ? "Q8_0" : "Q4_0";
    const bool is_precise = claim.role == Catalogue::Role::precise;
    model.tensors.push_back(
        SampleTensor::of(claim.wanted.name, is_precise ? "F32" : blocks, stored_shape(claim)));
  }
  return model;
}

void SampleModel::write(const TemporaryFolder& folder) const {
  folder.write("config.json", settings.dump());
  folder.write("model.safetensors", safetensors_file(tensors).bytes);
}

std::vector<SampleModel> family_samples() {
  std::vector<SampleModel> samples;
  for (
      const char* own : {
          R"("rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
              "original_max_position_embeddings": 32}, "attention_bias": true, "rms_norm_eps": 1e-5)",
          R"("model_type": "gpt2", "n_embd": 64, "n_head": 2, "n_layer": 2, "n_positions": 128, "n_inner": 32)",
          R"("model_type": "mixtral", "sliding_window": 4, "rope_scaling": {"type": "dynamic", "factor": 2})",
          R"("model_type": "qwen", "kv_channels": 32, "seq_length": 64, "rotary_pct": 0.5)",
          R"("model_type": "qwen2_moe", "mlp_only_layers": [0], "use_sliding_window": true, "sliding_window": 4,
              "dual_chunk_attention_config": {"chunk_size": 64, "local_size": 8})",
          R"("model_type": "qwen3_next", "layer_types": ["linear_attention", "full_attention"],
              "linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 16,
              "linear_value_head_dim": 16, "linear_conv_kernel_dim": 4)",
          R"("model_type": "phi", "partial_rotary_factor": 0.5, "layer_norm_eps": 1e-5)",
          R"("model_type": "phi3", "partial_rotary_factor": 0.125, "original_max_position_embeddings": 32,
              "rope_scaling": {"type": "longrope", "short_factor": [1, 2], "long_factor": [2, 3]})",
          R"("model_type": "gemma3_text", "sliding_window": 4, "sliding_window_pattern": 2,
              "query_pre_attn_scalar": 32, "attn_logit_softcapping": 50, "final_logit_softcapping": 30)",
          R"("model_type": "chatglm", "num_layers": 2, "padded_vocab_size": 40, "kv_channels": 32,
              "ffn_hidden_size": 32, "multi_query_attention": true, "seq_length": 128, "rope_ratio": 2)",
          R"("model_type": "baichuan", "max_position_embeddings": null, "model_max_length": 128)",
          R"("model_type": "internlm2", "bias": false, "rotary": {"type": "origin", "base": 100})",
          R"("model_type": "deepseek_v3", "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1,
              "q_lora_rank": 32, "kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8,
              "v_head_dim": 16, "n_shared_experts": 1, "routed_scaling_factor": 2.5, "rope_scaling": {"type": "yarn",
              "factor": 4, "original_max_position_embeddings": 32, "mscale": 1, "mscale_all_dim": 1})",
          R"("model_type": "llama4_text", "attention_chunk_size": 4, "no_rope_layers": [1, 0], "moe_layers": [1],
              "intermediate_size_mlp": 32, "floor_scale": 2, "attn_scale": 0.1)",
          R"("model_type": "gpt_oss", "sliding_window": 4, "swiglu_limit": 7)",
      }) {
    const std::string text = own;
    const bool is_mixture = std::ranges::any_of(std::array{"mixtral", "moe", "next", "deepseek", "oss"},
                                                [&](auto part) { return bool(mentions(text, part)); });
    samples.push_back(SampleModel::of(concat("{", own, is_mixture ? concat(",", experts) : "", "}")));
  }
  return samples;
}

std::vector<SampleModel> quantised_samples() {
  std::vector<SampleModel> samples;
  for (
      const char* own : {
          R"("fp8", "fmt": "e4m3", "weight_block_size": [32, 32], "modules_to_not_convert": ["lm_head", "a*"])",
          R"("gptq", "bits": 4, "group_size": 32, "desc_act": true, "dynamic": {"-:.*(a|b)$": {}})",
          R"("awq", "bits": 4, "group_size": 32, "version": "gemm", "zero_point": true)",
          R"("bitsandbytes", "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": false)",
          R"("noria", "format_version": 1, "format": "Q8_0", "tensor_formats": {"a": "Q5_0"})",
          R"("compressed-tensors", "format": "pack-quantized", "ignore": ["re:.*gate$"], "config_groups":
              {"a": {"weights": {"num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": false}}})",
      })
    samples.push_back(SampleModel::of(concat(R"({"quantization_config": {"quant_method": )", own, "}}")));
  samples.push_back(SampleModel::of(concat("{", experts, R"(, "model_type": "gpt_oss", "quantization_config":
      {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}})")));
  return samples;
}

std::vector<SampleModel> gguf_samples() {
  const std::string mixture =
      R"({"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": 32,)";
  return {
      SampleModel::of_gguf("llama", R"({"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0,
          "rope.scaling.original_context_length": 32})"),
      SampleModel::of_gguf("gemma3", R"({"attention.sliding_window": 4, "attention.key_length": 32,
          "attention.sliding_window_pattern": [true, false], "final_logit_softcapping": 30.0})"),
      SampleModel::of_gguf("gpt-oss", mixture + R"("attention.sliding_window": 4})"),
      SampleModel::of_gguf("qwen35moe", mixture + R"("ssm.time_step_rank": 2, "ssm.conv_kernel": 4,
          "ssm.state_size": 16, "ssm.group_count": 1, "ssm.inner_size": 32, "full_attention_interval": 2})"),
      SampleModel::of_gguf("deepseek2", mixture + R"("attention.kv_lora_rank": 32, "attention.key_length": 64,
          "attention.value_length": 32, "expert_shared_count": 1, "leading_dense_block_count": 1})"),
  };
}

}  // namespace noria::testing
