#include "model/family.h"

#include <algorithm>
#include <array>

#include "model/builder.h"

namespace noria {

// Each is one file in families/.
void describe_llama(Builder& builder);
void describe_gpt2(Builder& builder);

namespace {

struct Family {
  std::string_view model_type;
  std::array<std::string_view, 2> classes;
  void (*describe)(Builder&);
};

constexpr std::array families{
    Family{"llama", {"LlamaForCausalLM", "LLaMAForCausalLM"}, describe_llama},
    Family{"gpt2", {"GPT2LMHeadModel"}, describe_gpt2},
};

const Family& family_of(const Config& config) {
  const std::string type = config.text("model_type");
  std::string known;
  for (const Family& family : families) {
    known += concat(known.empty() ? "" : ", ", family.model_type);
    if (family.model_type != type) continue;
    for (const std::string& name : config.texts("architectures")) {
      if (std::find(family.classes.begin(), family.classes.end(), name) != family.classes.end()) continue;
      config.refuse("architectures", concat("but Noria runs ", type, " only as ", family.classes.front()));
    }
    return family;
  }
  config.refuse("model_type", "which Noria does not run; it runs " + known);
}

}  // namespace

void check_supported(const Config& config) {
  family_of(config);
  const Config quantisation = config.object("quantization_config");
  quantisation.require_default("quant_method");
  config.require_default("quantization_config", "{}");
}

Architecture describe(const Config& config, Catalogue& catalogue, size_t context) {
  check_supported(config);
  const Family& family = family_of(config);
  Builder builder(config, catalogue, context);
  builder.model.family = family.model_type;
  family.describe(builder);
  catalogue.check_complete();
  return std::move(builder.model);
}

}  // namespace noria
