#include "model/architecture.h"

namespace noria {
namespace {

size_t sum_over_weights(const Architecture& model, size_t (Weight::*measure)() const) {
  size_t total = model.tied ? 0 : (model.token_embedding.*measure)();
  if (model.position_embedding) total += (*model.position_embedding.*measure)();
  for (const Weight& weight : model.matrices) total += (weight.*measure)();
  for (const Weight& weight : model.vectors) total += (weight.*measure)();
  return total;
}

}  // namespace

size_t Architecture::outputs(const Projection& projection) const {
  size_t total = 0;
  for (const Linear& linear : projection) total += matrices[linear.matrix].outputs();
  return total;
}

std::vector<AttentionShape> Architecture::kv_layers() const {
  std::vector<AttentionShape> shapes;
  shapes.reserve(layers.size());
  for (const Layer& layer : layers) shapes.push_back(layer.attention);
  return shapes;
}

size_t Architecture::parameters() const { return sum_over_weights(*this, &Weight::parameters); }

size_t Architecture::weight_bytes() const { return sum_over_weights(*this, &Weight::bytes); }

}  // namespace noria
