#include "train/optimiser.h"

#include <cmath>

namespace noria {
namespace {

constexpr double mean_decay = 0.9;
constexpr double square_decay = 0.999;
constexpr float epsilon = 1e-8F;

}  // namespace

// A matrix in each series, what a card's fetch leaves, and what the heap keeps.
size_t Optimiser::working_bytes(const Architecture& model) {
  size_t largest = 0;
  for (const auto& [module, low_rank] : model.adapted)
    largest = std::max(largest, low_rank.rank * std::max(module.inputs, module.outputs));
  return 7 * largest * sizeof(float);
}

Optimiser::Optimiser(const Architecture& model, const Vectors& vectors, Backend& backend, Stash& stash)
    : backend_(backend), stash_(stash) {
  for (const AdaptedModule& part : model.adapted) {
    for (const auto factor : {Adapter::Factor::a, Adapter::Factor::b}) {
      const Matrix weights = vectors[factor == Adapter::Factor::a ? part.low_rank.down : part.low_rank.up];
      tensors_.push_back({&part, factor, weights, parameters_});
      parameters_ += weights.columns;
    }
  }
}

std::vector<float> Optimiser::read(const Tensor& tensor, Series series) const {
  if (series == Series::weights) {
    const Matrix host = backend_.fetch(tensor.weights);
    return {host.address, host.address + host.columns};
  }
  std::vector<float> values(tensor.weights.columns);
  if (steps > 0 || series == Series::gradients) stash_.read(offset_of(tensor, series), values);
  return values;
}

void Optimiser::write(const Tensor& tensor, Series series, std::span<const float> values) {
  series == Series::weights ? backend_.upload(values, tensor.weights)
                            : stash_.write(offset_of(tensor, series), values);
}

double Optimiser::keep_gradients(size_t layer, std::span<const Tape::AdapterGradient> gradients) {
  double squares = 0;
  for (const Tensor& tensor : tensors_) {
    if (tensor.part->module.layer != layer) continue;
    std::vector<float> sum(tensor.weights.columns);
    for (const auto& [weights, gradient] : gradients) {
      const auto first = static_cast<size_t>(weights.address - tensor.weights.address);
      if (first >= sum.size()) continue;
      const Matrix host = backend_.fetch(gradient);
      for (size_t row = 0; row < host.rows; ++row) {
        float* own = &sum[first + row * weights.stride];
        std::transform(own, own + host.columns, host.row(row), own, std::plus());
      }
    }
    for (const double value : sum) squares += value * value;
    write(tensor, Series::gradients, sum);
  }
  return squares;
}

void Optimiser::update(double learning_rate, double gradient_norm, const TrainOptions& options) {
  const auto count = static_cast<double>(steps + 1);
  const auto clipping =
      static_cast<float>(options.clip > 0 ? std::min(options.clip / (gradient_norm + 1e-6), 1.0) : 1);
  const auto kept = static_cast<float>(1 - learning_rate * options.weight_decay);
  const auto stride = static_cast<float>(learning_rate / (1 - std::pow(mean_decay, count)));
  const auto correction = static_cast<float>(1 / std::sqrt(1 - std::pow(square_decay, count)));
  for (const Tensor& tensor : tensors_) {
    const std::vector<float> gradients = read(tensor, Series::gradients);
    std::vector<float> means = read(tensor, Series::means);
    std::vector<float> squares = read(tensor, Series::squares);
    std::vector<float> weights = read(tensor, Series::weights);
    for (size_t i = 0; i < weights.size(); ++i) {
      const float gradient = gradients[i] * clipping;
      means[i] += (gradient - means[i]) * float{1 - mean_decay};
      squares[i] += (gradient * gradient - squares[i]) * float{1 - square_decay};
      weights[i] = weights[i] * kept - stride * means[i] / (std::sqrt(squares[i]) * correction + epsilon);
    }
    write(tensor, Series::means, means);
    write(tensor, Series::squares, squares);
    write(tensor, Series::weights, weights);
  }
  ++steps;
}

}  // namespace noria
