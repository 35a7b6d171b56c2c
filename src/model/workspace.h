#pragma once

#include "backend/backend.h"
#include "model/architecture.h"

namespace noria {

constexpr size_t line_floats = 16;

// An odd number of cache lines, so that a column's rows do not compete for cache sets.
constexpr size_t stride_for(size_t columns) { return (divide_up(columns, line_floats) | 1) * line_floats; }

// The activations of a pass. Each matrix has room for `rows` rows of the widest layer.
struct Workspace {
  // A workspace takes no more than fixed_bytes + rows * row_bytes, in this many buffers. Its operand has
  // `operand_columns`, if that is not 0, and otherwise those of the widest input.
  static constexpr size_t buffers = 2;
  static size_t row_bytes(const Architecture& model, size_t operand_columns = 0);
  static size_t fixed_bytes(const Architecture& model);

  // What `logits` can come to, which bounds what is fetched from a device.
  static size_t most_logits(size_t vocabulary, size_t asking);

  Workspace() = default;
  Workspace(const Architecture& model, Backend& backend, size_t rows, size_t operand_columns = 0);

  size_t rows = 0;
  Matrix residual;
  Matrix normed;       // A sublayer's input.
  Matrix branch;       // A sublayer's output, and before that an expert's input.
  Matrix mixed;        // What the mixer made of earlier tokens.
  Matrix angles;       // Of each RoPE, side by side.
  Matrix softmax;      // What attention keeps between windows of spilled KV.
  Matrix interleaved;  // A product whose parts are yet to be put together.
  Matrix low_rank;     // Between an adapter's two products.
  Matrix spare;        // A latent attention's queries, and then its results.
  Matrix results;      // Several rows for each, from its experts. It shares the memory of `spare`.
  Matrix wide;         // In turn: the mixer's inputs, the MLP's inner values, and logits.
  Buffer operand;

  // The most logits that fit for this many rows. It is at least a tile's worth, and all of them for one row.
  Matrix logits(size_t asking) const;

  // The part of this workspace that lies where `part` lies in one of the same size. Empty if it lies outside.
  Matrix counterpart(Matrix part, const Workspace& other) const;

 private:
  Buffer memory_;
  size_t wide_floats_ = 0;
  size_t vocabulary_ = 0;
};

}  // namespace noria
