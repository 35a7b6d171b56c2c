#include "model/decoder.h"

#include <algorithm>

namespace noria {

size_t Decoder::vector_bytes(const Architecture& model) {
  size_t floats = 0;
  for (const Weight& vector : model.vectors) floats += vector.columns;
  return floats * sizeof(float);
}

Decoder::Decoder(const Architecture& model, const Tiling& tiling, WeightStore& store, Backend& backend)
    : model_(model),
      tiling_(tiling),
      store_(store),
      backend_(backend),
      vector_memory_(backend.allocate(vector_bytes(model))) {
  for (const Weight& vector : model.vectors) vector.expect_row(0);
  auto* next = reinterpret_cast<float*>(vector_memory_.get());
  for (const Weight& vector : model.vectors) {
    std::vector<float> values(vector.columns);
    vector.read_row(0, values);
    vectors_.push_back({next, 1, values.size(), values.size()});
    backend.upload(values, vectors_.back());
    next += values.size();
  }
}

void Decoder::forward(const RowLayout& layout, const Workspace& workspace, const LogitsSink& sink) {
  workspace_ = &workspace;
  rows_ = layout.rows().size();
  tiles_done_ = 0;
  try {
    run(layout, sink);
    backend_.finish();
  } catch (...) {
    store_.cancel();
    throw;
  }
}

double Decoder::progress() const {
  return static_cast<double>(tiles_done_) / static_cast<double>(tiling_.tiles().size());
}

void Decoder::run(const RowLayout& layout, const LogitsSink& sink) {
  std::vector<size_t> asking;
  for (size_t row = 0; row < rows_; ++row) {
    if (layout.rows()[row].wants_logits) asking.push_back(row);
  }
  // Past the last attention, only rows that ask for logits have any use for the weights.
  const WeightId tail = model_.layers.back().attention_output.front().matrix;
  for (const Row& row : layout.rows()) model_.token_embedding.expect_row(row.token);
  if (store_.pending() == 0) announce(0, tail);
  if (!asking.empty()) announce(tail, model_.matrices.size());
  announce(0, tail);  // So the disk works on into the next pass.

  embed(layout.rows());
  for (size_t layer = 0; layer + 1 < model_.layers.size(); ++layer) {
    attend(layer, layout);
    finish_layer(model_.layers[layer]);
  }
  attend(model_.layers.size() - 1, layout);
  if (asking.empty()) return;
  if (asking.size() < rows_) {
    backend_.keep_rows(workspace_->residual, asking);
    backend_.keep_rows(workspace_->attended, asking);
    rows_ = asking.size();
  }
  finish_layer(model_.layers.back());
  make_logits(sink);
}

void Decoder::announce(WeightId first, WeightId end) {
  for (WeightId matrix = first; matrix < end; ++matrix) store_.announce(matrix);
}

void Decoder::embed(std::span<const Row> rows) {
  const Matrix residual = active(workspace_->residual, model_.hidden);
  upload(residual, [&](size_t row, std::span<float> values) {
    model_.token_embedding.read_row(rows[row].token, values);
  });
  if (model_.position_embedding) {
    const Matrix positions = active(workspace_->branch, model_.hidden);
    for (const Row& row : rows) model_.position_embedding->expect_row(row.position);
    upload(positions, [&](size_t row, std::span<float> values) {
      model_.position_embedding->read_row(rows[row].position, values);
    });
    backend_.add(residual, positions);
  }
  if (model_.rope) {
    upload(active(workspace_->angles, workspace_->angles.columns),
           [&](size_t row, std::span<float> values) { model_.rope->angles(rows[row].position, values); });
  }
}

// Several rows at a time, since each upload costs a device some microseconds.
void Decoder::upload(Matrix destination, const std::function<void(size_t, std::span<float>)>& make_row) {
  const size_t step = divide_up(64 * KiB, destination.columns);
  std::vector<float> values(std::min(step, destination.rows) * destination.columns);
  for (size_t first = 0; first < destination.rows; first += step) {
    const Matrix part = destination.row_range(first, std::min(step, destination.rows - first));
    for (size_t row = 0; row < part.rows; ++row)
      make_row(first + row, std::span(values).subspan(row * part.columns, part.columns));
    backend_.upload(values, part);
  }
}

void Decoder::attend(size_t layer, const RowLayout& layout) {
  const Layer& parts = model_.layers[layer];
  const AttentionShape& shape = parts.attention;
  const Matrix qkv = active(workspace_->wide, model_.outputs(parts.qkv));
  project(parts.qkv, normed(parts.attention_norm), qkv);
  if (model_.rope) {
    backend_.rotate(qkv.column_range(0, (shape.heads + shape.kv_heads) * shape.head_size), shape.head_size,
                    workspace_->angles.row_range(0, rows_));
  }
  const Matrix attended = active(workspace_->attended, shape.heads * shape.head_size);
  backend_.attend(shape, layout.runs(layer), qkv, attended);
  for (const Row& row : layout.rows())
    operations_ += static_cast<double>(4 * attended.columns * (row.position + 1));
}

void Decoder::finish_layer(const Layer& layer) {
  const Matrix residual = active(workspace_->residual, model_.hidden);
  const Matrix branch = active(workspace_->branch, model_.hidden);
  project(layer.attention_output, active(workspace_->attended, model_.inputs(layer.attention_output)),
          branch);
  backend_.add(residual, branch);

  const Matrix inner = active(workspace_->wide, model_.outputs(layer.mlp_input));
  const Matrix gate = inner.column_range(0, model_.inputs(layer.mlp_output));
  const bool gated = inner.columns > gate.columns;
  project(layer.mlp_input, normed(layer.mlp_norm), inner);
  backend_.activate(gate, model_.activation,
                    gated ? inner.column_range(gate.columns, gate.columns) : Matrix{});
  project(layer.mlp_output, gate, branch);
  backend_.add(residual, branch);
}

void Decoder::make_logits(const LogitsSink& sink) {
  const Format format = model_.matrices[model_.head].format;
  const Operand input = backend_.pack(normed(model_.final_norm), format, workspace_->operand);
  const Matrix window = workspace_->logits(rows_);
  size_t first_token = 0;
  const auto deliver_until = [&](size_t end) {
    sink(first_token, backend_.fetch(window.column_range(0, end - first_token)));
    first_token = end;
  };
  for (const Tiling::Entry& tile : tiling_.tiles_of(model_.head)) {
    if (tile.first_row + tile.part.rows > first_token + window.columns) deliver_until(tile.first_row);
    multiply(input, tile, window.column_range(tile.first_row - first_token, tile.part.rows));
  }
  deliver_until(model_.vocabulary);
}

Matrix Decoder::normed(const Norm& norm) {
  const Matrix output = active(workspace_->branch, model_.hidden);
  backend_.norm(active(workspace_->residual, model_.hidden), model_.norm_kind, model_.norm_epsilon,
                vectors_[norm.scale], norm.bias ? vectors_[*norm.bias] : Matrix{}, output);
  return output;
}

void Decoder::project(const Projection& projection, Matrix input, Matrix output) {
  Operand packed;
  size_t column = 0;
  for (const Linear& linear : projection) {
    const Weight& weight = model_.matrices[linear.matrix];
    if (packed.address == nullptr || packed.format != weight.format) {
      packed = backend_.pack(input, weight.format, workspace_->operand);
    }
    const Matrix own = output.column_range(column, weight.outputs());
    for (const Tiling::Entry& tile : tiling_.tiles_of(linear.matrix)) {
      const size_t first = weight.layout == Layout::output_major ? tile.first_row : 0;
      multiply(packed, tile, own.column_range(first, tile.part.outputs()));
    }
    if (linear.bias) backend_.add(own, vectors_[*linear.bias]);
    column += own.columns;
  }
}

void Decoder::multiply(Operand input, const Tiling::Entry& tile, Matrix output) {
  backend_.multiply(input, store_.lease(tile), output);
  operations_ += static_cast<double>(2 * input.rows * tile.part.parameters());
  ++tiles_done_;
}

Matrix Decoder::active(Matrix matrix, size_t columns) const {
  return matrix.row_range(0, rows_).column_range(0, columns);
}

}  // namespace noria
