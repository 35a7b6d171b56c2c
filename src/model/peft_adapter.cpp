#include "model/peft_adapter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "checkpoint/json.h"
#include "checkpoint/weight.h"
#include "model/family.h"

namespace noria {
namespace {

// Any other setting must be off, since it may change what the weights mean.
void check_settings(const Config& config) {
  const std::set<std::string> read{"peft_type",     "r",    "lora_alpha",        "use_rslora", "rank_pattern",
                                   "alpha_pattern", "bias", "init_lora_weights", "task_type"};
  const std::set<std::string> harmless{"auto_mapping",    "base_model_name_or_path", "revision",
                                       "peft_version",    "inference_mode",          "lora_dropout",
                                       "fan_in_fan_out",  "target_modules",          "target_parameters",
                                       "exclude_modules", "layers_to_transform",     "layers_pattern",
                                       "megatron_core",   "qalora_group_size",       "eva_config",
                                       "runtime_config",  "ensure_weight_tying"};
  config.choice("peft_type", {"LORA"});
  config.choice("task_type", {"CAUSAL_LM"});
  config.choice("bias", {"none"});
  // The other ways to start change the base's weights too.
  if (config.has("init_lora_weights") &&
      !config.is_one_of("init_lora_weights", R"([true, false, "gaussian", "eva", "orthogonal"])"))
    config.refuse("init_lora_weights");
  for (const std::string& key : config.keys()) {
    if (!read.contains(key) && !harmless.contains(key) && config.has(key) &&
        !config.is_one_of(key, "[false, [], {}]"))
      config.refuse(key);
  }
}

// PEFT's patterns are regular expressions. Those that people write are the end of a name, or all of it.
std::string plain_ending(const Config& patterns, const std::string& key) {
  const std::string_view anything = ".*\\.";
  std::string ending =
      key.starts_with('^') ? key : concat(".", key.substr(key.starts_with(anything) ? anything.size() : 0));
  if (ending.ends_with('$')) ending.pop_back();
  for (size_t at = 0; (at = ending.find("\\.", at)) != std::string::npos;) ending.erase(at, 1);
  if (ending.find_first_of("\\^$*+?()[]{}|", 1) != std::string::npos)
    patterns.refuse(key, "but Noria reads only plain module names there, not regular expressions");
  return ending;
}

Config read_config(const std::filesystem::path& folder) {
  if (!std::filesystem::exists(folder / PeftAdapter::config_name))
    fail(folder.string(), " has no ", PeftAdapter::config_name, ", so it is not a PEFT adapter");
  return Config::read(folder / PeftAdapter::config_name);
}

}  // namespace

std::function<std::vector<float>()> float_reader(const std::string& name, const Tensors& tensors, size_t rows,
                                                 size_t columns, size_t share, size_t shares) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) fail("the adapter lacks the tensor ", name);
  const StoredTensor& tensor = found->second;
  const Format format = Format::named(tensor.type).value_or(Format::of<Fp8>());
  const size_t bytes = format.row_bytes(rows * columns);
  if (!format.is_plain() || tensor.shape != std::vector{rows, columns} || tensor.bytes != bytes ||
      tensor.transposed || tensor.scattered) {
    fail(tensor.file->name(), ": tensor ", name,
         " is not a contiguous matrix of BF16, F16 or F32 with the shape [", rows, ",", columns, "]");
  }
  const Weight whole{format,
                     Layout::output_major,
                     1,
                     rows * columns / shares,
                     {{tensor.file, tensor.offset + bytes / shares * share, {bytes / shares}}}};
  return [whole] {
    std::vector<float> values(whole.columns);
    whole.read_row(0, values);
    return values;
  };
}

PeftAdapter::PeftAdapter(const std::filesystem::path& folder)
    : folder_(folder.string()), config_(read_config(folder)) {
  check_settings(config_);
  for (const char* name : {weights_name, "adapter_model.bin"}) {
    if (tensors_.empty() && std::filesystem::exists(folder / name)) read_tensors(folder / name, tensors_);
  }
  if (tensors_.empty()) fail(folder_, " has no weights in ", weights_name, " or adapter_model.bin");
  file_ = tensors_.begin()->second.file;
  if (!config_.has("layers_to_transform") && !config_.has("exclude_modules"))
    promised_ = config_.texts("target_modules");
}

// Versions of transformers differ in what they put before the layers, and in one name.
std::optional<std::string> PeftAdapter::stored_name(const Module& module, const std::string& own_path) const {
  const std::string_view sparse = "block_sparse_moe";
  std::string other_path = own_path;
  if (own_path.starts_with(sparse)) other_path = concat("mlp", own_path.substr(sparse.size()));
  if (own_path == "mlp.gate") other_path = concat(sparse, ".gate");
  const std::array<std::string, 7> roots{module.layers,
                                         "model.layers.",
                                         "model.language_model.layers.",
                                         "language_model.model.layers.",
                                         "language_model.layers.",
                                         "layers.",
                                         "h."};
  for (const std::string& root : roots) {
    for (const std::string& path : {own_path, other_path}) {
      std::string name = root;
      name.append(std::to_string(module.layer)).append(".").append(path);
      if (tensors_.contains(tensor_name(name, Factor::a))) return name;
    }
  }
  return std::nullopt;
}

double PeftAdapter::setting_for(const std::string& name, const std::string& patterns, double usual) const {
  const Config own = config_.object(patterns);
  std::optional<double> found;
  for (const std::string& key : own.keys()) {
    const std::string ending = plain_ending(own, key);
    if (ending != concat("^", name) && !concat(".", name).ends_with(ending)) continue;
    if (found && *found != own.number(key))
      own.refuse(key, "and another entry gives " + name + " another value");
    found = own.number(key);
  }
  return found.value_or(usual);
}

Adapter::Part PeftAdapter::scaled_part(const std::string& name) const {
  const double rank =
      setting_for(name, "rank_pattern", static_cast<double>(config_.count("r", 8, largest_rank)));
  if (rank < 1 || rank > largest_rank) config_.refuse("rank_pattern", concat("outside 1 to ", largest_rank));
  const double alpha = setting_for(name, "alpha_pattern", config_.number("lora_alpha", 8));
  return {static_cast<size_t>(rank),
          static_cast<float>(alpha / (config_.flag("use_rslora", false) ? std::sqrt(rank) : rank)),
          {}};
}

std::optional<Adapter::Part> PeftAdapter::stacked_part(const Module& module) {
  const auto place = ExpertStacks::Place::of(module);
  const auto owner = place ? stored_name(module, place->experts) : std::nullopt;
  if (!place || !owner) return std::nullopt;
  Part part = scaled_part(*owner + "." + place->parameter);
  part.values = stacks_.reader(module, *place, *owner, part.rank, tensors_);
  if (!part.values) return std::nullopt;
  ++parts_;
  return part;
}

std::optional<Adapter::Part> PeftAdapter::part_for(const Module& module) {
  const std::optional<std::string> name = stored_name(module, module.path);
  if (!name && module.is_expert) return stacked_part(module);
  if (!name) {
    const auto matches = [&](const std::string& target) { return module.matches(target); };
    if (!module.is_router && std::any_of(promised_.begin(), promised_.end(), matches))
      refuse_base("it has no weights for " + module.name());
    return std::nullopt;
  }
  const std::array names{tensor_name(*name, Factor::a), tensor_name(*name, Factor::b)};
  const auto& a = tensors_.at(names[0]).shape;
  const auto& b = tensors_.contains(names[1]) ? tensors_.at(names[1]).shape : std::vector<size_t>();
  if (a.size() == 2 && b.size() == 2 && (a[1] != module.inputs || b[0] != module.outputs)) {
    refuse_base(concat("its ", *name, " takes ", a[1], " inputs to ", b[0],
                       " outputs, and this model's takes ", module.inputs, " to ", module.outputs));
  }
  Part part = scaled_part(*name);
  part.values = [read_a = float_reader(names[0], tensors_, part.rank, module.inputs),
                 read_b = float_reader(names[1], tensors_, module.outputs, part.rank)](Factor factor) {
    return factor == Factor::a ? read_a() : read_b();
  };
  for (const std::string& taken : names) tensors_.erase(taken);
  ++parts_;
  return part;
}

void PeftAdapter::check_complete() {
  stacks_.take_used(tensors_);
  std::erase_if(tensors_, [](const auto& entry) {
    return std::any_of(vision_parts.begin(), vision_parts.end(), [&](const char* part) {
      return entry.first.find(concat(".", part)) != std::string::npos;
    });
  });
  if (tensors_.empty() && parts_ == 0) fail("the adapter in ", folder_, " has nothing for a text model");
  if (tensors_.empty()) return;
  fail("the adapter in ", folder_, " has the tensor ", tensors_.begin()->first.substr(0, 160),
       ", which is not the LoRA of a projection in this model's layers. It is for another model, adapts the "
       "embeddings or the head, or needs a projection that this file stores in another arrangement");
}

void PeftAdapter::refuse_base(const std::string& reason) const {
  const std::string base = config_.text("base_model_name_or_path", "").substr(0, 160);
  fail("the adapter in ", folder_, " is for another model", base.empty() ? "" : ", " + base, ": ", reason);
}

}  // namespace noria
