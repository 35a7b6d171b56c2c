#include "model/pass.h"

#include <numeric>

namespace noria {
namespace {

Matrix corner(Matrix room, size_t rows, size_t columns) {
  if (rows > room.rows || columns > room.columns) throw std::logic_error("the workspace is too small");
  return room.row_range(0, rows).column_range(0, columns);
}

void put_parts_together(Backend& backend, Matrix source, const std::vector<size_t>& widths,
                        Matrix destination) {
  const Heads repeats = Heads::of(source, std::accumulate(widths.begin(), widths.end(), size_t{0}));
  size_t done = 0;
  for (const size_t width : widths) {
    backend.copy_heads(
        repeats.column_range(done, width),
        Heads::of(destination.column_range(repeats.count * done, repeats.count * width), width));
    done += width;
  }
}

}  // namespace

Matrix Pass::active(Matrix room, size_t columns) const { return corner(room, rows, columns); }

Matrix Pass::angles(size_t rope) const {
  size_t first = 0;
  for (size_t i = 0; i < rope; ++i) first += model.ropes[i].width();
  return workspace.angles.row_range(0, rows).column_range(first, model.ropes[rope].width());
}

std::span<const Tiling::Entry> Pass::tiles_of(const Linear& linear) const {
  return (linear.routed ? store.experts() : store.dense()).tiling().tiles_of(linear.matrix);
}

Tile Pass::lease(const Linear& linear, const Tiling::Entry& tile, size_t input_rows) {
  if (fidelity == Fidelity::sketched) {
    std::optional<Tile> found = store.find_for_draft(tile);
    if (!found) throw std::logic_error("a tile is neither resident nor sketched");
    return std::move(*found);
  }
  operations += static_cast<double>(2 * input_rows * tile.part.parameters());
  if (linear.routed) return store.experts().lease(tile);
  ++dense_tiles_done;
  return store.lease(tile);
}

void Pass::multiply(Matrix input, Operand& packed, const Linear& linear, const Tiling::Entry& tile,
                    Matrix output) {
  const auto pack_for = [&](const WeightView& weight) {
    if (!packed.suits(weight)) packed = backend.pack(input, weight, workspace.operand);
  };
  if (fidelity == Fidelity::exact) pack_for(tile.part.view());  // Before the wait for a read.
  Tile leased = lease(linear, tile, input.rows);
  pack_for(leased.view);
  backend.multiply(packed, std::move(leased), output);
}

void Pass::norm(const Norm& parts, Heads input, Heads output) const {
  backend.norm(input, parts.kind, parts.epsilon, vectors[parts.scale], vectors[parts.bias], output);
}

Matrix Pass::project(const Projection& projection, Matrix input, Matrix room) {
  const Matrix output = corner(room, input.rows, model.outputs(projection));
  Operand packed;
  size_t column = 0;
  for (const Linear& linear : projection) {
    const WeightView weight = model.matrix(linear).view();
    const Matrix own = output.column_range(column, weight.outputs());
    const Matrix product =
        linear.interleaved.empty() ? own : corner(workspace.interleaved, own.rows, own.columns);
    for (const Tiling::Entry& tile : tiles_of(linear)) {
      const size_t first = weight.layout == Layout::output_major ? tile.first_row : 0;
      multiply(input, packed, linear, tile, product.column_range(first, tile.part.outputs()));
    }
    if (linear.bias) backend.add(product, vectors[linear.bias]);
    if (!linear.interleaved.empty()) put_parts_together(backend, product, linear.interleaved, own);
    column += own.columns;
  }
  return output;
}

void Pass::mlp(const Mlp& parts, Matrix input, Matrix output) {
  const Matrix inner = project(parts.input, input, workspace.wide);
  const Matrix gate = inner.column_range(0, model.inputs(parts.output));
  const bool gated = inner.columns > gate.columns;
  backend.activate(gate, model.activation, gated ? inner.column_range(gate.columns, gate.columns) : Matrix{},
                   gate);
  project(parts.output, gate, output);
}

}  // namespace noria
