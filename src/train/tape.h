#pragma once

#include <functional>

#include "model/workspace.h"

namespace noria {

// What it takes to go back through one layer of one micro-batch: the steps, the values that they need, and
// the gradients. Those of activations lie in a twin of the workspace, which is all zeros between layers but
// for the residual.
class Tape {
 public:
  struct Sizes {
    size_t saved_floats = 0;  // For each row.
    size_t adapter_floats = 0;
    size_t attention_floats = 0;
    size_t operand_columns = 0;

    Sizes(const Architecture& model, size_t longest, unsigned threads);
    size_t row_bytes(const Architecture& model) const;
    size_t fixed_bytes(const Architecture& model) const;
  };
  static constexpr size_t buffers = Workspace::buffers + 1;

  // The gradient of part of an adapter's matrix, from one of the places where a layer uses it. Each place has
  // its own, so that each is a plain sum over the rows of the step, however they are cut into micro-batches.
  struct AdapterGradient {
    Matrix weights;
    Matrix gradient;
  };

  struct Mark {
    size_t steps = 0;
    size_t floats = 0;
  };

  Tape(const Architecture& model, Backend& backend, const Workspace& workspace, const Sizes& sizes);

  // Empty for what lies outside the workspace.
  Matrix gradient(Matrix values) const { return twin_.counterpart(values, workspace_); }
  Heads gradient(Heads values) const { return {gradient(values.first), values.count, values.step}; }
  const Buffer& operand() const { return twin_.operand; }
  float* attention_room() const { return attention_room_; }

  // These last until the tape is unwound past them. What lies outside the workspace needs no copy.
  Matrix take(size_t rows, size_t columns);
  Matrix save(Matrix values);
  Heads save(Heads values);

  void clear(Heads gradient);

  void record(std::function<void()> step) { steps_.push_back(std::move(step)); }
  Mark mark() const { return {steps_.size(), used_}; }

  // Runs the steps since the mark, the latest first, and forgets them.
  void unwind(Mark mark);

  // Each micro-batch must ask for the same ones, in the same order.
  Matrix adapter_gradient(Matrix weights);
  void begin_micro_batch() { next_gradient_ = 0; }

  // The sums since the last call. They last until more are asked for.
  std::vector<AdapterGradient> take_adapter_gradients();

 private:
  Backend& backend_;
  const Workspace& workspace_;
  Workspace twin_;
  Buffer memory_;
  std::span<float> saved_;
  std::span<float> adapter_room_;
  float* attention_room_;
  float* zeros_;
  size_t used_ = 0;
  std::vector<std::function<void()>> steps_;
  std::vector<AdapterGradient> gradients_;
  size_t next_gradient_ = 0;
};

}  // namespace noria
