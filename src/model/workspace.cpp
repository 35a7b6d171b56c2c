#include "model/workspace.h"

#include <algorithm>

#include "memory/tiling.h"

namespace noria {
namespace {

constexpr size_t line_floats = 16;

// An odd number of cache lines, so that a column's rows do not compete for cache sets.
constexpr size_t stride_for(size_t columns) { return (divide_up(columns, line_floats) | 1) * line_floats; }

struct Widths {
  explicit Widths(const Architecture& model)
      : hidden(model.hidden),
        angles(model.rope ? 2 * model.rope->frequencies.size() : 0),
        wide(std::min(model.vocabulary, Tiling::most_rows)),
        operand(model.hidden) {
    for (const Layer& layer : model.layers) {
      attended = std::max(attended, model.inputs(layer.attention_output));
      wide = std::max({wide, model.outputs(layer.qkv), model.outputs(layer.mlp_input)});
      operand = std::max({operand, attended, model.inputs(layer.mlp_output)});
    }
  }

  size_t row_floats() const {
    return 2 * stride_for(hidden) + stride_for(attended) + stride_for(angles) + stride_for(wide);
  }

  size_t hidden;
  size_t attended = 0;
  size_t angles;
  size_t wide;
  size_t operand;
};

}  // namespace

size_t Workspace::row_bytes(const Architecture& model) {
  const Widths widths(model);
  return widths.row_floats() * sizeof(float) + Operand::bytes(1, widths.operand);
}

size_t Workspace::fixed_bytes(const Architecture& model) {
  return stride_for(model.vocabulary) * sizeof(float);
}

Workspace::Workspace(const Architecture& model, Backend& backend, size_t rows)
    : rows(rows), vocabulary_(model.vocabulary) {
  const Widths widths(model);
  operand = backend.allocate(Operand::bytes(rows, widths.operand));
  memory_ = backend.allocate(rows * widths.row_floats() * sizeof(float) + fixed_bytes(model));
  auto* next = reinterpret_cast<float*>(memory_.get());
  const auto take = [&](size_t columns) {
    const Matrix matrix{next, rows, columns, stride_for(columns)};
    next = matrix.row(rows);
    return matrix;
  };
  residual = take(widths.hidden);
  branch = take(widths.hidden);
  attended = take(widths.attended);
  angles = take(widths.angles);
  wide = take(widths.wide);
  wide_floats_ = rows * wide.stride + stride_for(model.vocabulary);
}

size_t Workspace::most_logits(size_t vocabulary, size_t asking) {
  constexpr size_t whole_rows = 8;
  return whole_rows * stride_for(vocabulary) + asking * Tiling::most_rows;
}

Matrix Workspace::logits(size_t asking) const {
  const size_t stride =
      round_down(std::min(wide_floats_, most_logits(vocabulary_, asking)) / asking, line_floats);
  return {wide.address, asking, stride, stride};
}

}  // namespace noria
