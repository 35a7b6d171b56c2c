#include "train/tape.h"

#include <stdexcept>
#include <utility>

namespace noria {
namespace {

Matrix carve(std::span<float> room, size_t used, size_t rows, size_t columns) {
  if (used + rows * stride_for(columns) > room.size()) throw std::logic_error("the tape is too short");
  return {room.data() + used, rows, columns, stride_for(columns)};
}

}  // namespace

Tape::Tape(const Architecture& model, Backend& backend, const Workspace& workspace, const Sizes& sizes)
    : backend_(backend),
      workspace_(workspace),
      twin_(model, backend, workspace.rows, sizes.operand_columns),
      memory_(backend.allocate(
          (workspace.rows * sizes.saved_floats + sizes.adapter_floats + sizes.attention_floats) *
              sizeof(float) +
          Workspace::row_bytes(model))),
      saved_(reinterpret_cast<float*>(memory_.get()), workspace.rows * sizes.saved_floats),
      adapter_room_(saved_.data() + saved_.size(), sizes.adapter_floats),
      attention_room_(adapter_room_.data() + adapter_room_.size()),
      zeros_(attention_room_ + sizes.attention_floats) {}

Matrix Tape::take(size_t rows, size_t columns) {
  const Matrix taken = carve(saved_, used_, rows, columns);
  used_ += rows * taken.stride;
  return taken;
}

Matrix Tape::save(Matrix values) { return gradient(values) ? save(Heads(values)).first : values; }

Heads Tape::save(Heads values) {
  const Heads copy =
      Heads::of(take(values.first.rows, values.count * values.first.columns), values.first.columns);
  backend_.copy_heads(values, copy);
  return copy;
}

void Tape::clear(Heads gradient) {
  backend_.copy_heads({{zeros_, gradient.first.rows, gradient.first.columns, 0}, gradient.count, 0},
                      gradient);
}

void Tape::unwind(Mark mark) {
  for (; steps_.size() > mark.steps; steps_.pop_back()) steps_.back()();
  used_ = mark.floats;
}

Matrix Tape::adapter_gradient(Matrix weights) {
  if (next_gradient_ == gradients_.size()) {
    const Matrix last = gradients_.empty() ? Matrix{adapter_room_.data()} : gradients_.back().gradient;
    const auto used = static_cast<size_t>(last.row(last.rows) - adapter_room_.data());
    gradients_.push_back({weights, carve(adapter_room_, used, weights.rows, weights.columns)});
    clear(gradients_.back().gradient);
  }
  return gradients_[next_gradient_++].gradient;
}

std::vector<Tape::AdapterGradient> Tape::take_adapter_gradients() { return std::exchange(gradients_, {}); }

}  // namespace noria
