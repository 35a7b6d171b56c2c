#include "model/pass.h"

#include <numeric>

namespace noria {
namespace {

Matrix corner(Matrix room, size_t rows, size_t columns) {
  if (rows > room.rows || columns > room.columns) throw std::logic_error("the workspace is too small");
  return room.row_range(0, rows).column_range(0, columns);
}

void put_parts_together(Pass& pass, Matrix source, const std::vector<size_t>& widths, Matrix destination) {
  const Heads repeats = Heads::of(source, std::accumulate(widths.begin(), widths.end(), size_t{0}));
  size_t done = 0;
  for (const size_t width : widths) {
    pass.move_heads(repeats.column_range(done, width),
                    Heads::of(destination.column_range(repeats.count * done, repeats.count * width), width));
    done += width;
  }
}

}  // namespace

// Several rows at a time, since each upload costs a device some microseconds.
void upload_rows(Backend& backend, Matrix destination,
                 const std::function<void(size_t, std::span<float>)>& make_row) {
  const size_t step = divide_up(64 * KiB, destination.columns);
  std::vector<float> values(std::min(step, destination.rows) * destination.columns);
  for (size_t first = 0; first < destination.rows; first += step) {
    const Matrix part = destination.row_range(first, std::min(step, destination.rows - first));
    for (size_t row = 0; row < part.rows; ++row)
      make_row(first + row, std::span(values).subspan(row * part.columns, part.columns));
    backend.upload(values, part);
  }
}

Matrix Pass::active(Matrix room, size_t columns) const { return corner(room, rows, columns); }

Matrix Pass::angles(size_t rope) const {
  size_t first = 0;
  for (size_t i = 0; i < rope; ++i) first += model.ropes[i].width();
  return workspace.angles.row_range(0, rows).column_range(first, model.ropes[rope].width());
}

double Pass::attention_operations(const AttentionShape& shape) const {
  size_t seen = 0;
  for (const Row& row : tokens) seen += row.position + 1 - shape.first_visible(row.position);
  return static_cast<double>(2 * shape.heads * (shape.head_size + shape.value_size()) * seen);
}

std::span<const Tiling::Entry> Pass::tiles_of(const Linear& linear) const {
  return (linear.routed ? store.experts() : store.dense()).tiling().tiles_of(linear.matrix);
}

Tile Pass::lease(const Linear& linear, const Tiling::Entry& tile, size_t input_rows) {
  operations += static_cast<double>(2 * input_rows * tile.part.parameters());
  return take_tile(linear, tile);
}

void Pass::multiply(Matrix input, Operand& packed, const Linear& linear, const Tiling::Entry& tile,
                    Matrix output) {
  const auto pack_for = [&](const WeightView& weight) {
    if (!packed.suits(weight)) packed = backend.pack(input, weight, workspace.operand);
  };
  if (reads_tiles()) pack_for(tile.part.view());  // Before the wait for a read.
  Tile leased = lease(linear, tile, input.rows);
  pack_for(leased.view);
  backend.multiply(packed, std::move(leased), output);
}

void Pass::norm(const Norm& parts, Heads input, Heads output) {
  backend.norm(input, parts.kind, parts.epsilon, vectors[parts.scale], vectors[parts.bias], output);
}

void Pass::activate(Matrix values, Activation activation, Matrix factors, Matrix output) {
  backend.activate(values, activation, factors, output);
}

void Pass::rotate(Heads heads, size_t rope) {
  backend.rotate(heads, model.ropes[rope].pairing, angles(rope));
}

void Pass::mix_rows(Matrix source, std::vector<Pick> picks, Matrix output) {
  backend.mix_rows(source, std::move(picks), output);
}

void Pass::weigh_rows(Matrix source, std::vector<Pick> picks, Matrix output,
                      std::optional<size_t> /*expert*/) {
  backend.mix_rows(source, std::move(picks), output);
}

void Pass::multiply_heads(Heads input, const Linear& /*linear*/, Tile tile, HeadWeights weights,
                          Heads output) {
  backend.multiply_heads(input, std::move(tile), weights, output);
}

void Pass::multiply_whole(Matrix input, Operand& packed, const Linear& linear, Matrix output) {
  for (const Tiling::Entry& tile : tiles_of(linear))
    multiply(input, packed, linear, tile, output.column_range(tile.first_output(), tile.part.outputs()));
}

void Pass::adapt(Matrix input, Matrix first, Matrix second, float scale, Matrix output) {
  const Matrix between = corner(workspace.low_rank, input.rows, first.rows);
  backend.multiply_floats({FloatProduct::Kind::dots, input, first, between, scale});
  backend.multiply_floats({FloatProduct::Kind::add, between, second, output});
}

Matrix Pass::project(const Projection& projection, Matrix input, Matrix room) {
  const Matrix output = corner(room, input.rows, model.outputs(projection));
  Operand packed;
  size_t column = 0;
  for (const Linear& linear : projection) {
    const Matrix own = output.column_range(column, model.matrix(linear).outputs());
    const Matrix product =
        linear.interleaved.empty() ? own : corner(workspace.interleaved, own.rows, own.columns);
    multiply_whole(input, packed, linear, product);
    if (const auto& extra = linear.low_rank)
      adapt(input, vectors.folded(extra->down, extra->rank), vectors.folded(extra->up, extra->rank),
            extra->scale, product);
    if (linear.bias) add(product, vectors[linear.bias]);
    if (!linear.interleaved.empty()) put_parts_together(*this, product, linear.interleaved, own);
    column += own.columns;
  }
  return output;
}

void Pass::mlp(const Mlp& parts, Matrix input, Matrix output) {
  const Matrix inner = project(parts.input, input, workspace.wide);
  const Matrix gate = inner.column_range(0, model.inputs(parts.output));
  const bool gated = inner.columns > gate.columns;
  activate(gate, model.activation, gated ? inner.column_range(gate.columns, gate.columns) : Matrix{}, gate);
  project(parts.output, gate, output);
}

}  // namespace noria
