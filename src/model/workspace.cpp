#include "model/workspace.h"

#include <algorithm>

#include "memory/tiling.h"

namespace noria {
namespace {

class Widths {
 public:
  Widths(const Architecture& model, size_t operand_columns)
      : hidden(model.hidden), low_rank(model.largest_rank()), model_(model) {
    for (const Rope& rope : model.ropes) angles += rope.width();
    for (const Layer& layer : model.layers) {
      std::visit([&](const auto& mixer) { this->fit(mixer); }, layer.mixer);
      mixed = std::max(mixed, model.inputs(layer.mixer_output));
      if (layer.mlp) fit(*layer.mlp);
      if (!layer.experts) continue;
      fit(layer.experts->router);
      fit(layer.experts->routed.front());
      results = std::max(results, layer.experts->routing.chosen + (layer.mlp ? 1 : 0));
    }
    spare = std::max(spare, results * stride_for(hidden));
    wide = std::max(wide, std::min(model.vocabulary, Tiling::most_rows));
    operand = operand_columns > 0 ? operand_columns : std::max({operand, hidden, mixed});
  }

  size_t row_floats() const {
    size_t floats = 0;
    for (const size_t columns :
         {hidden, hidden, hidden, mixed, angles, softmax, interleaved, low_rank, spare, wide})
      floats += stride_for(columns);
    return floats;
  }

  size_t hidden;
  size_t low_rank;
  size_t mixed = 0;
  size_t angles = 0;
  size_t softmax = 0;
  size_t interleaved = 0;
  size_t spare = 0;
  size_t results = 0;
  size_t wide = 0;
  size_t operand = 0;

 private:
  void fit(const Projection& projection) {
    wide = std::max(wide, model_.outputs(projection));
    for (const Linear& linear : projection) {
      if (!linear.interleaved.empty()) interleaved = std::max(interleaved, model_.matrix(linear).outputs());
    }
  }

  void fit(const Mlp& mlp) {
    fit(mlp.input);
    operand = std::max(operand, model_.inputs(mlp.output));
  }

  void fit(const AttentionShape& shape) {
    softmax = std::max(softmax, shape.heads * AttentionShape::softmax_floats);
  }

  void fit(const Attention& attention) {
    fit(attention.qkv);
    fit(attention.shape);
  }

  void fit(const DeltaNet& net) {
    fit(net.input);
    wide = std::max(wide, net.copied_columns() + model_.outputs(net.input));
  }

  void fit(const LatentAttention& attention) {
    const AttentionShape& shape = attention.shape;
    fit(shape);
    wide = std::max(wide, (shape.heads + 1) * shape.head_size);
    mixed = std::max(mixed, model_.outputs(attention.query_bottleneck));
    spare = std::max({spare, model_.outputs(attention.query), shape.heads * shape.latent});
  }

  const Architecture& model_;
};

}  // namespace

size_t Workspace::row_bytes(const Architecture& model, size_t operand_columns) {
  const Widths widths(model, operand_columns);
  return widths.row_floats() * sizeof(float) +
         Operand::bytes(Operand::row_unit, widths.operand) / Operand::row_unit;
}

size_t Workspace::fixed_bytes(const Architecture& model) {
  return stride_for(model.vocabulary) * sizeof(float);
}

Workspace::Workspace(const Architecture& model, Backend& backend, size_t rows, size_t operand_columns)
    : rows(rows), vocabulary_(model.vocabulary) {
  const Widths widths(model, operand_columns);
  operand = backend.allocate(Operand::bytes(rows, widths.operand));
  memory_ = backend.allocate(rows * widths.row_floats() * sizeof(float) + fixed_bytes(model));
  auto* next = reinterpret_cast<float*>(memory_.get());
  const auto take = [&](size_t columns) {
    const Matrix matrix{next, rows, columns, stride_for(columns)};
    next = matrix.row(rows);
    return matrix;
  };
  residual = take(widths.hidden);
  normed = take(widths.hidden);
  branch = take(widths.hidden);
  mixed = take(widths.mixed);
  angles = take(widths.angles);
  softmax = take(widths.softmax);
  interleaved = take(widths.interleaved);
  low_rank = take(widths.low_rank);
  spare = take(widths.spare);
  results = {spare.address, rows * widths.results, widths.hidden, stride_for(widths.hidden)};
  wide = take(widths.wide);
  wide_floats_ = rows * wide.stride + stride_for(model.vocabulary);
}

size_t Workspace::most_logits(size_t vocabulary, size_t asking) {
  constexpr size_t whole_rows = 8;
  return whole_rows * stride_for(vocabulary) + asking * Tiling::most_rows;
}

Matrix Workspace::counterpart(Matrix part, const Workspace& other) const {
  const std::less<> before;
  if (before(part.address, other.residual.address) ||
      !before(part.address, other.wide.address + wide_floats_))
    return {};
  part.address = residual.address + (part.address - other.residual.address);
  return part;
}

Matrix Workspace::logits(size_t asking) const {
  const size_t stride =
      round_down(std::min(wide_floats_, most_logits(vocabulary_, asking)) / asking, line_floats);
  return {wide.address, asking, stride, stride};
}

}  // namespace noria
