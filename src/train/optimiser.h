#pragma once

#include "model/vectors.h"
#include "noria/train.h"
#include "train/stash.h"
#include "train/tape.h"

namespace noria {

// AdamW, as PyTorch has it. The weights live on the back end. Their gradients and moments wait at the start
// of the stash, and come to the host a matrix at a time.
class Optimiser {
 public:
  enum class Series { gradients, means, squares, weights };

  // One of an adapter's matrices.
  struct Tensor {
    const AdaptedModule* part;
    Adapter::Factor factor;
    Matrix weights;  // As one row.
    size_t offset;
  };

  static size_t stashed_floats(const Architecture& model) { return 3 * model.adapter_parameters(); }
  static size_t working_bytes(const Architecture& model);

  Optimiser(const Architecture& model, const Vectors& vectors, Backend& backend, Stash& stash);

  const std::vector<Tensor>& tensors() const { return tensors_; }
  std::vector<float> read(const Tensor& tensor, Series series) const;
  void write(const Tensor& tensor, Series series, std::span<const float> values);

  // Keeps one layer's gradients, and returns the sum of their squares.
  double keep_gradients(size_t layer, std::span<const Tape::AdapterGradient> gradients);

  void update(double learning_rate, double gradient_norm, const TrainOptions& options);

  size_t steps = 0;

 private:
  size_t offset_of(const Tensor& tensor, Series series) const {
    return static_cast<size_t>(series) * parameters_ + tensor.offset;
  }

  Backend& backend_;
  Stash& stash_;
  std::vector<Tensor> tensors_;
  size_t parameters_ = 0;
};

}  // namespace noria
