#pragma once

#include "memory/store.h"
#include "model/rows.h"
#include "model/vectors.h"
#include "model/workspace.h"

namespace noria {

// A pass with sketched weights reads nothing. It needs a model without experts, and every tile or its sketch.
enum class Fidelity { exact, sketched };

// One pass under way, and the steps that all parts of a layer are made of.
struct Pass {
  const Architecture& model;
  const Vectors& vectors;
  WeightStore& store;
  Backend& backend;
  const Workspace& workspace;
  const RowLayout& layout;
  Fidelity fidelity;

  size_t rows = layout.rows().size();  // Those still at work.
  size_t dense_tiles_done = 0;
  double operations = 0;  // The multiplications and additions that the model needed.

  // The start of one of the workspace's matrices.
  Matrix active(Matrix room, size_t columns) const;
  Matrix angles(size_t rope) const;

  std::span<const Tiling::Entry> tiles_of(const Linear& linear) const;
  Tile lease(const Linear& linear, const Tiling::Entry& tile, size_t input_rows);

  // One tile's share of a product. `packed` holds `input` for the tile before, or nothing.
  void multiply(Matrix input, Operand& packed, const Linear& linear, const Tiling::Entry& tile,
                Matrix output);

  void norm(const Norm& parts, Heads input, Heads output) const;

  // Returns the part of `room` that it filled.
  Matrix project(const Projection& projection, Matrix input, Matrix room);

  void mlp(const Mlp& parts, Matrix input, Matrix output);
};

// These take the workspace's `normed` to its `mixed`.
void mix(Pass& pass, const Attention& parts, size_t layer);
void mix(Pass& pass, const LatentAttention& parts, size_t layer);
void mix(Pass& pass, const DeltaNet& parts, size_t layer);

// Takes `normed` through the chosen experts and any shared one, to `branch`.
void consult(Pass& pass, const Experts& experts, size_t layer);

}  // namespace noria
