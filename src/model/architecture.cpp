#include "model/architecture.h"

#include <algorithm>
#include <map>

namespace noria {
namespace {

size_t sum_over_weights(const Architecture& model, size_t (Weight::*measure)() const) {
  size_t total = model.tied ? 0 : (model.token_embedding.*measure)();
  if (model.position_embedding) total += (*model.position_embedding.*measure)();
  for (const Weight& weight : model.matrices.dense) total += (weight.*measure)();
  for (const Weight& weight : model.matrices.experts) total += (weight.*measure)();
  for (const Vector& vector : model.vectors) total += vector.stored ? (*vector.stored.*measure)() : 0;
  return total;
}

}  // namespace

Vector::Values Vector::read() const {
  Values values(size);
  if (stored) stored->read_row(0, values);
  return make ? make(std::move(values)) : values;
}

size_t Architecture::outputs(const Projection& projection) const {
  size_t total = 0;
  for (const Linear& linear : projection) total += matrix(linear).outputs();
  return total;
}

std::vector<KvShape> Architecture::kv_layers() const {
  std::vector<KvShape> shapes;
  shapes.reserve(layers.size());
  for (const Layer& layer : layers)
    std::visit([&](const auto& mixer) { shapes.emplace_back(mixer.shape); }, layer.mixer);
  return shapes;
}

size_t Architecture::largest_rank() const {
  size_t rank = 0;
  for (const AdaptedModule& part : adapted) rank = std::max<size_t>(rank, part.low_rank.rank);
  return rank;
}

size_t Architecture::adapter_parameters() const {
  size_t count = 0;
  for (const auto& [module, low_rank] : adapted) count += low_rank.rank * (module.inputs + module.outputs);
  return count;
}

Format Architecture::main_format() const {
  std::map<std::string_view, size_t> bytes;
  for (const Weight& matrix : matrices.dense) bytes[matrix.format.name()] += matrix.bytes();
  for (const Weight& matrix : matrices.experts) bytes[matrix.format.name()] += matrix.bytes();
  const auto fewer = [](const auto& a, const auto& b) { return a.second < b.second; };
  return Format::named(std::max_element(bytes.begin(), bytes.end(), fewer)->first).value_or(Format());
}

double Architecture::expert_share() const {
  for (const Layer& layer : layers) {
    if (!layer.experts) continue;
    return static_cast<double>(layer.experts->routing.chosen) /
           static_cast<double>(layer.experts->routed.size());
  }
  return 0;
}

size_t Architecture::operations_per_token() const {
  const auto operations_of = [](const std::vector<Weight>& weights) {
    size_t operations = 0;
    for (const Weight& weight : weights) operations += 2 * weight.parameters();
    return operations;
  };
  return operations_of(matrices.dense) +
         static_cast<size_t>(expert_share() * static_cast<double>(operations_of(matrices.experts)));
}

size_t Architecture::parameters() const { return sum_over_weights(*this, &Weight::parameters); }

size_t Architecture::weight_bytes() const { return sum_over_weights(*this, &Weight::bytes); }

}  // namespace noria
