#pragma once

#include <functional>

#include "model/cached_pass.h"

namespace noria {

// Receives logits in host memory: one row for each row that asked, and the columns from `first_token` on.
using LogitsSink = std::function<void(size_t first_token, Matrix logits)>;

// The forward pass of every family, on any back end, wherever the weights live.
class Decoder {
 public:
  // Reads the norms and biases.
  Decoder(const Architecture& model, WeightStore& store, Backend& backend)
      : model_(model), store_(store), backend_(backend), vectors_(model, backend) {}

  // The sequences are as they were until rows are committed, so a pass that throws can be run again.
  void forward(const RowLayout& layout, const Workspace& workspace, const LogitsSink& sink,
               Fidelity fidelity = Fidelity::exact);

  // The share of the current pass that is done.
  double progress() const;

  // The multiplications and additions that all passes so far needed.
  double operations() const { return operations_; }

 private:
  const Architecture& model_;
  WeightStore& store_;
  Backend& backend_;
  Vectors vectors_;
  std::optional<CachedPass> pass_;
  double operations_ = 0;
};

}  // namespace noria
