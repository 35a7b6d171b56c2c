#include "model/vectors.h"

namespace noria {

size_t Vectors::bytes(const Architecture& model) {
  size_t floats = 0;
  for (const Vector& vector : model.vectors) floats += vector.size;
  return floats * sizeof(float);
}

Vectors::Vectors(const Architecture& model, Backend& backend) : memory_(backend.allocate(bytes(model))) {
  for (const Vector& vector : model.vectors) {
    if (vector.stored) vector.stored->expect_row(0);
  }
  auto* next = reinterpret_cast<float*>(memory_.get());
  for (const Vector& vector : model.vectors) {
    Vector::Values values = vector.read();
    rows_.push_back({next, 1, vector.size, vector.size});
    backend.upload(values, rows_.back());
    next += vector.size;
    if (vector.on_host) on_host_[rows_.size() - 1] = std::move(values);
  }
}

}  // namespace noria
