#include "train/adapter_files.h"

#include <array>

#include "checkpoint/json.h"
#include "checkpoint/safetensors.h"
#include "compress/output_file.h"

namespace noria {
namespace {

using Series = Optimiser::Series;

constexpr const char* moments_name = "optimizer.safetensors";
constexpr const char* steps_name = "step";
constexpr std::array weights{Series::weights};
constexpr std::array moments{Series::means, Series::squares};

std::string name_of(const Optimiser::Tensor& tensor, Series series) {
  return tensor_name(tensor.part->module.name(), tensor.factor) + (series == Series::weights ? ""
                                                                   : series == Series::means ? ".exp_avg"
                                                                                             : ".exp_avg_sq");
}

std::array<size_t, 2> shape_of(const Optimiser::Tensor& tensor) {
  const auto& [module, low_rank] = *tensor.part;
  if (tensor.factor == Adapter::Factor::a) return {low_rank.rank, module.inputs};
  return {module.outputs, low_rank.rank};
}

void write_tensors(const std::filesystem::path& path, const Optimiser& optimiser,
                   std::span<const Series> all) {
  const size_t step_bytes = all.front() == Series::weights ? 0 : sizeof optimiser.steps;
  SafetensorsHeader header;
  if (step_bytes > 0) header.add(steps_name, "I64", {1}, step_bytes);
  for (const Series series : all) {
    for (const Optimiser::Tensor& tensor : optimiser.tensors()) {
      const auto [rows, columns] = shape_of(tensor);
      header.add(name_of(tensor, series), F32::name, {rows, columns}, rows * columns * sizeof(float));
    }
  }
  OutputFile file(path);
  const std::string start = header.bytes();
  file.write(0, start.data(), start.size());
  file.write(start.size(), &optimiser.steps, step_bytes);
  size_t offset = start.size() + step_bytes;
  for (const Series series : all) {
    for (const Optimiser::Tensor& tensor : optimiser.tensors()) {
      std::vector<float> values = optimiser.read(tensor, series);
      if (tensor.factor == Adapter::Factor::b) values = tensor.part->module.b_of(values);
      file.write(offset, values.data(), values.size() * sizeof(float));
      offset += values.size() * sizeof(float);
    }
  }
  file.commit();
}

// Whole names, where a path would also match a vision tower's layers, or layers that were left out.
Json target_modules(const TrainLayout& layout) {
  const Architecture& model = layout.described.model;
  const auto names_layers = [](const std::string& target) {
    return target.find_first_of("0123456789") < target.rfind('.');
  };
  const std::vector<std::string>& asked = layout.training.targets;
  const bool is_plain = model.adapted.front().module.layers.find("language_model") == std::string::npos &&
                        std::none_of(asked.begin(), asked.end(), names_layers);
  if (is_plain) return layout.plan.targets;
  Json names = Json::array();
  for (const AdaptedModule& part : model.adapted) names.push_back(part.module.name());
  return names;
}

Json config_of(const TrainLayout& layout) {
  const TrainOptions& training = layout.training;
  if (layout.described.adapter) return Json::parse(layout.described.adapter->config().dump());
  const auto whole = static_cast<int64_t>(std::min(training.alpha, 1e9));
  return {{"peft_type", "LORA"},
          {"task_type", "CAUSAL_LM"},
          {"r", training.rank},
          {"lora_alpha", static_cast<double>(whole) == training.alpha ? Json(whole) : Json(training.alpha)},
          {"lora_dropout", 0.0},
          {"bias", "none"},
          {"fan_in_fan_out", layout.described.model.adapted.front().module.is_transposed},
          {"inference_mode", true},
          {"target_modules", target_modules(layout)}};
}

}  // namespace

void write_adapter(const std::filesystem::path& folder, const TrainLayout& layout,
                   const Optimiser& optimiser) {
  write_tensors(folder / PeftAdapter::weights_name, optimiser, weights);
  Json config = config_of(layout);
  config["base_model_name_or_path"] = layout.training.base_name;
  const std::string text = config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  OutputFile file(folder / PeftAdapter::config_name);
  file.write(0, text.data(), text.size());
  file.commit();
}

void write_moments(const std::filesystem::path& folder, const Optimiser& optimiser) {
  write_tensors(folder / moments_name, optimiser, moments);
}

void read_state(const std::filesystem::path& folder, Optimiser& optimiser,
                const std::function<void()>& before_change) {
  Tensors stored;
  for (const char* name : {PeftAdapter::weights_name, moments_name}) read_tensors(folder / name, stored);
  const auto counter = stored.find(steps_name);
  size_t steps = 0;
  if (counter == stored.end() || counter->second.bytes != sizeof steps)
    fail((folder / moments_name).string(), " lacks its count of steps");
  counter->second.file->read(counter->second.offset, sizeof steps, &steps);
  for (const bool only_checks : {true, false}) {
    if (!only_checks) before_change();
    for (const Series series : {Series::weights, Series::means, Series::squares}) {
      for (const Optimiser::Tensor& tensor : optimiser.tensors()) {
        const auto [rows, columns] = shape_of(tensor);
        const auto read = float_reader(name_of(tensor, series), stored, rows, columns);
        if (!only_checks)
          optimiser.write(tensor, series,
                          tensor.factor == Adapter::Factor::a ? read() : tensor.part->module.up_of(read()));
      }
    }
  }
  optimiser.steps = steps;
}

}  // namespace noria
