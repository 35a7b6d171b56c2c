#pragma once

#include <map>

#include "model/architecture.h"

namespace noria {

// A model's norms, biases and the like, in a back end's memory.
class Vectors {
 public:
  static size_t bytes(const Architecture& model);

  Vectors(const Architecture& model, Backend& backend);

  // One row, or an empty matrix for none.
  Matrix operator[](std::optional<WeightId> id) const { return id ? rows_[*id] : Matrix{}; }

  // One as a matrix of so many rows.
  Matrix folded(WeightId id, size_t rows) const {
    const size_t columns = rows_[id].columns / rows;
    return {rows_[id].address, rows, columns, columns};
  }

  std::span<const float> on_host(std::optional<WeightId> id) const {
    return id ? std::span(on_host_.at(*id)) : std::span<const float>();
  }

 private:
  Buffer memory_;
  std::vector<Matrix> rows_;
  std::map<WeightId, Vector::Values> on_host_;
};

}  // namespace noria
