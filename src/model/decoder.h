#pragma once

#include <functional>

#include "backend/backend.h"
#include "memory/store.h"
#include "model/architecture.h"
#include "model/rows.h"
#include "model/workspace.h"

namespace noria {

// Receives logits in host memory: one row for each row that asked, and the columns from `first_token` on.
using LogitsSink = std::function<void(size_t first_token, Matrix logits)>;

// The forward pass of every family, on any back end, wherever the weights live.
class Decoder {
 public:
  // The memory that it takes for norms and biases.
  static size_t vector_bytes(const Architecture& model);

  // Reads the norms and biases.
  Decoder(const Architecture& model, const Tiling& tiling, WeightStore& store, Backend& backend);

  // The sequences are as they were until rows are committed, so a pass that throws can be run again.
  void forward(const RowLayout& layout, const Workspace& workspace, const LogitsSink& sink);

  // The share of the current pass that is done.
  double progress() const;

  // The multiplications and additions that all passes so far needed.
  double operations() const { return operations_; }

 private:
  void run(const RowLayout& layout, const LogitsSink& sink);
  void announce(WeightId first, WeightId end);
  void embed(std::span<const Row> rows);
  void upload(Matrix destination, const std::function<void(size_t, std::span<float>)>& make_row);
  void attend(size_t layer, const RowLayout& layout);
  void finish_layer(const Layer& layer);
  void make_logits(const LogitsSink& sink);
  Matrix normed(const Norm& norm);
  void project(const Projection& projection, Matrix input, Matrix output);
  void multiply(Operand input, const Tiling::Entry& tile, Matrix output);
  Matrix active(Matrix matrix, size_t columns) const;

  const Architecture& model_;
  const Tiling& tiling_;
  WeightStore& store_;
  Backend& backend_;
  Buffer vector_memory_;
  std::vector<Matrix> vectors_;
  double operations_ = 0;

  // The current pass.
  const Workspace* workspace_ = nullptr;
  size_t rows_ = 0;
  size_t tiles_done_ = 0;
};

}  // namespace noria
