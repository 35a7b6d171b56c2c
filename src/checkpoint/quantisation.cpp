#include "checkpoint/quantisation.h"

#include <fnmatch.h>

#include <algorithm>

namespace noria {
namespace {

// Enough of a regular expression for an estimate.
std::string glob_of(std::string_view expression) {
  std::string glob;
  for (size_t i = 0; i < expression.size(); ++i) {
    if (expression.substr(i).starts_with(".*") || expression[i] == '(') {
      glob += '*';
      i = expression[i] == '(' ? std::min(expression.find(')', i), expression.size()) : i + 1;
    } else if (expression[i] != '$' && expression[i] != '^') {
      glob += expression[i];
    }
  }
  return glob;
}

}  // namespace

void Wanted::require_whole_runs(size_t size, Format format) const {
  if (size % format.column_unit() == 0) return;
  fail("tensor ", name, " has a size of ", size, ", but Noria reads ", format.name(),
       " only in multiples of ", format.column_unit());
}

void Wanted::require_single() const {
  if (stacked > 0)
    fail("tensor ", name, " is a stack of experts, which Noria does not read in this quantisation");
}

Config read_model_config(const std::filesystem::path& folder) {
  Config config = Config::read(folder / "config.json");
  for (const auto& [file, method] :
       {std::pair("quantize_config.json", "gptq"), std::pair("quant_config.json", "awq")}) {
    if (config.has("quantization_config") || !std::filesystem::exists(folder / file)) continue;
    const Config settings =
        Config::read(folder / file).with_defaults(concat(R"({"quant_method": ")", method, R"("})"));
    config = config.with_object("quantization_config", settings);
  }
  return config;
}

void Quantisation::skip_activation_scales(Stock& stock, const Wanted& wanted) {
  const Wanted parent{wanted.name.substr(0, wanted.name.rfind('.'))};
  for (const char* unused : {"input_scale", "input_scale_ub", "activation_scale"})
    stock.skip(wanted.beside(unused));
  for (const char* unused : {"k_scale", "v_scale", "kv_scale"}) {
    stock.skip(wanted.beside(unused));
    stock.skip(parent.beside(unused));
  }
}

std::unique_ptr<Quantisation> Quantisation::of(const Config& config) {
  const Config settings = config.object("quantization_config");
  if (settings.keys().empty()) return nullptr;
  if (!settings.has("quant_method")) config.refuse("quantization_config");
  const std::string method = settings.text("quant_method");
  if (method == "fp8" || method == "fbgemm_fp8") return fp8_quantisation(settings);
  if (method == "noria") return noria_quantisation(settings);
  if (method == "mxfp4") return mxfp4_quantisation(settings);
  if (method == "gptq") return gptq_quantisation(settings);
  if (method == "awq") return awq_quantisation(settings);
  if (method == "bitsandbytes") return bitsandbytes_quantisation(settings);
  if (method != "compressed-tensors") settings.refuse("quant_method");

  settings.require_default("transform_config", "{}");
  settings.object("sparsity_config").choice("format", {"dense"});
  if (settings.text("format") == "float-quantized" || settings.text("format") == "naive-quantized")
    return fp8_quantisation(settings);
  if (settings.text("format") == "pack-quantized") return packed_quantisation(settings);
  settings.refuse("format", "a compressed-tensors format which Noria does not implement");
}

Quantisation::Quantisation(const Config& settings) {
  for (const std::string& rule : settings.object("dynamic").keys()) {
    if (rule.starts_with("-:")) excepted_patterns_.push_back(glob_of(rule.substr(2)));
  }
  for (const char* key : {"modules_to_not_convert", "ignore", "ignored_layers", "llm_int8_skip_modules"}) {
    for (const std::string& entry : settings.texts(key)) {
      if (entry.starts_with("re:") || entry.find('*') != std::string::npos) {
        excepted_patterns_.push_back(entry.starts_with("re:") ? glob_of(entry.substr(3)) : entry);
      } else {
        excepted_names_.insert(entry);
      }
    }
  }
}

bool Quantisation::applies_to(const Stock& stock, const Wanted& wanted) const {
  if (!stock.is_assumed()) return is_stored(stock, wanted);
  if (!can_hold(wanted)) return false;
  for (size_t dot = wanted.name.find('.'); dot != std::string::npos; dot = wanted.name.find('.', dot + 1)) {
    const std::string module = wanted.name.substr(0, dot);
    const auto matches = [&](const std::string& glob) {
      return fnmatch(glob.c_str(), module.c_str(), 0) == 0;
    };
    if (excepted_names_.contains(module) ||
        std::any_of(excepted_patterns_.begin(), excepted_patterns_.end(), matches))
      return false;
  }
  return true;
}

}  // namespace noria
