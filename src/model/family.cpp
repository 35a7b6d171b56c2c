#include "model/family.h"

#include <algorithm>
#include <array>

#include "model/builder.h"

namespace noria {

// These are in families/.
using Describe = void(Builder&);
Describe describe_llama, describe_gpt2, describe_mistral, describe_ministral3, describe_mixtral,
    describe_qwen, describe_qwen2, describe_qwen2_vl, describe_qwen2_moe, describe_qwen3, describe_qwen3_moe,
    describe_qwen3_vl, describe_qwen3_vl_moe, describe_qwen3_next, describe_qwen3_5, describe_qwen3_5_moe,
    describe_phi, describe_phi3, describe_gemma, describe_gemma2, describe_gemma3, describe_chatglm,
    describe_glm, describe_glm4, describe_glm4_moe, describe_baichuan, describe_internlm, describe_internlm2,
    describe_deepseek_v2, describe_deepseek_v3, describe_llama4, describe_gpt_oss;

namespace {

struct Entry {
  std::string_view model_type;
  std::array<std::string_view, 2> classes;
  Describe* describe = nullptr;
  std::string_view usual_text_type{};  // In place of `describe`, for a multimodal model.
};

constexpr std::array entries{
    Entry{"llama", {"LlamaForCausalLM", "LLaMAForCausalLM"}, describe_llama},
    Entry{"gpt2", {"GPT2LMHeadModel"}, describe_gpt2},
    Entry{"mistral", {"MistralForCausalLM"}, describe_mistral},
    Entry{"ministral", {"MinistralForCausalLM"}, describe_mistral},
    Entry{"ministral3", {"Ministral3ForCausalLM"}, describe_ministral3},
    Entry{"mixtral", {"MixtralForCausalLM"}, describe_mixtral},
    Entry{"qwen", {"QWenLMHeadModel"}, describe_qwen},
    Entry{"qwen2", {"Qwen2ForCausalLM"}, describe_qwen2},
    Entry{"qwen2_vl_text", {}, describe_qwen2_vl},
    Entry{"qwen2_5_vl_text", {}, describe_qwen2_vl},
    Entry{"qwen2_moe", {"Qwen2MoeForCausalLM"}, describe_qwen2_moe},
    Entry{"qwen3", {"Qwen3ForCausalLM"}, describe_qwen3},
    Entry{"qwen3_moe", {"Qwen3MoeForCausalLM"}, describe_qwen3_moe},
    Entry{"qwen3_vl_text", {}, describe_qwen3_vl},
    Entry{"qwen3_vl_moe_text", {}, describe_qwen3_vl_moe},
    Entry{"qwen3_next", {"Qwen3NextForCausalLM"}, describe_qwen3_next},
    Entry{"qwen3_5_text", {"Qwen3_5ForCausalLM"}, describe_qwen3_5},
    Entry{"qwen3_5_moe_text", {"Qwen3_5MoeForCausalLM"}, describe_qwen3_5_moe},
    Entry{"phi", {"PhiForCausalLM"}, describe_phi},
    Entry{"phi3", {"Phi3ForCausalLM"}, describe_phi3},
    Entry{"gemma", {"GemmaForCausalLM"}, describe_gemma},
    Entry{"gemma2", {"Gemma2ForCausalLM"}, describe_gemma2},
    Entry{"gemma3_text", {"Gemma3ForCausalLM"}, describe_gemma3},
    Entry{"chatglm", {"ChatGLMModel", "ChatGLMForConditionalGeneration"}, describe_chatglm},
    Entry{"glm", {"GlmForCausalLM"}, describe_glm},
    Entry{"glm4", {"Glm4ForCausalLM"}, describe_glm4},
    Entry{"glm4_moe", {"Glm4MoeForCausalLM"}, describe_glm4_moe},
    Entry{"baichuan", {"BaichuanForCausalLM", "BaiChuanForCausalLM"}, describe_baichuan},
    Entry{"internlm", {"InternLMForCausalLM"}, describe_internlm},
    Entry{"internlm2", {"InternLM2ForCausalLM"}, describe_internlm2},
    Entry{"deepseek_v2", {"DeepseekV2ForCausalLM"}, describe_deepseek_v2},
    Entry{"deepseek_v3", {"DeepseekV3ForCausalLM"}, describe_deepseek_v3},
    Entry{"kimi_k2", {"DeepseekV3ForCausalLM"}, describe_deepseek_v3},
    Entry{"llama4_text", {"Llama4ForCausalLM"}, describe_llama4},
    Entry{"gpt_oss", {"GptOssForCausalLM"}, describe_gpt_oss},

    Entry{"mistral3", {"Mistral3ForConditionalGeneration"}, nullptr, "mistral"},
    Entry{"gemma3", {"Gemma3ForConditionalGeneration"}, nullptr, "gemma3_text"},
    Entry{"llama4", {"Llama4ForConditionalGeneration"}, nullptr, "llama4_text"},
    Entry{"qwen2_vl", {"Qwen2VLForConditionalGeneration"}, nullptr, "qwen2_vl_text"},
    Entry{"qwen2_5_vl", {"Qwen2_5_VLForConditionalGeneration"}, nullptr, "qwen2_5_vl_text"},
    Entry{"qwen3_vl", {"Qwen3VLForConditionalGeneration"}, nullptr, "qwen3_vl_text"},
    Entry{"qwen3_vl_moe", {"Qwen3VLMoeForConditionalGeneration"}, nullptr, "qwen3_vl_moe_text"},
    Entry{"qwen3_5", {"Qwen3_5ForConditionalGeneration"}, nullptr, "qwen3_5_text"},
    Entry{"qwen3_5_moe", {"Qwen3_5MoeForConditionalGeneration"}, nullptr, "qwen3_5_moe_text"},
    Entry{"kimi_k25",
          {"KimiK25ForConditionalGeneration", "Kimi_K25ForConditionalGeneration"},
          nullptr,
          "kimi_k2"},
};

const Entry* find_entry(std::string_view type) {
  const auto* found = std::find_if(entries.begin(), entries.end(),
                                   [&](const Entry& entry) { return entry.model_type == type; });
  return found == entries.end() ? nullptr : found;
}

const Entry& entry_of(const Config& config, const std::string& type) {
  const Entry* entry = find_entry(type);
  if (entry == nullptr)
    config.refuse(
        "model_type",
        "which Noria does not run. If it is a plain Llama by another name, give the family as llama");
  for (const std::string& name : config.texts("architectures")) {
    if (entry->classes[0].empty() || name == entry->classes[0] || name == entry->classes[1]) continue;
    config.refuse("architectures", concat("but Noria runs ", type, " only as ", entry->classes.front()));
  }
  return *entry;
}

}  // namespace

Family::Family(const Config& config, const std::string& declared) : config_(config) {
  const Entry* entry = declared.empty() ? &entry_of(config, config.text("model_type")) : find_entry(declared);
  if (entry == nullptr)
    fail("there is no family called '", declared, "'; give a model_type that Noria runs, such as llama");
  type_ = entry->model_type;
  is_multimodal_ = entry->describe == nullptr;
  if (is_multimodal_ && config.has("text_config")) {
    const std::string usual(entry->usual_text_type);
    config_ = config.object("text_config")
                  .inheriting(config, {"dtype", "torch_dtype", "quantization_config", "tie_word_embeddings"});
    const std::string text_type = config_.text("model_type", usual);
    entry = text_type == usual || text_type == type_ ? find_entry(usual) : &entry_of(config_, text_type);
  } else if (is_multimodal_) {
    entry = find_entry(entry->usual_text_type);
  }
  describe_ = entry->describe;
  if (describe_ == nullptr) config_.refuse("model_type");
  // Its default is to tie, but its releases that say nothing store a head.
  may_be_tied_ = type_ == "mistral3" || type_ == "kimi_k25";
}

Architecture Family::describe(Catalogue& catalogue, size_t context, Adapter* adapter) const {
  Builder builder(config_, catalogue, context);
  builder.model.family = type_;
  builder.adapter = adapter;
  if (is_multimodal_) builder.adapter_root = multimodal_root;
  if (may_be_tied_ && !catalogue.stock.is_assumed() && !catalogue.has(builder.names.head + ".weight"))
    builder.set_defaults(R"({"tie_word_embeddings": true})");
  describe_(builder);
  for (const char* part : vision_parts) {
    if (!is_multimodal_) break;
    catalogue.stock.skip_all_under(part);
    catalogue.stock.skip_all_under(concat("model.", part));
  }
  catalogue.stock.check_complete();
  if (adapter != nullptr) adapter->check_complete();
  return std::move(builder.model);
}

}  // namespace noria
