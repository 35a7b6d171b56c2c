#pragma once

#include <cstddef>
#include <memory>

namespace noria {

// Zeroed memory that belongs to a back end. Only that back end may read or write through the pointer.
// It must outlive the operations that use it.
using Buffer = std::shared_ptr<std::byte>;

// Rows of floats inside a Buffer.
struct Matrix {
  float* address = nullptr;
  size_t rows = 0;
  size_t columns = 0;
  size_t stride = 0;

  constexpr float* row(size_t index) const { return address + index * stride; }
  constexpr Matrix row_range(size_t first, size_t count) const {
    return {row(first), count, columns, stride};
  }
  constexpr Matrix column_range(size_t first, size_t count) const {
    return {address + first, rows, count, stride};
  }
  constexpr explicit operator bool() const { return address != nullptr; }
};

// Equal runs of a matrix's columns that start `step` apart. A whole matrix counts as one head.
struct Heads {
  constexpr Heads(Matrix whole) : first(whole) {}
  constexpr Heads(Matrix first_head, size_t count, size_t step)
      : first(first_head), count(count), step(step) {}

  // Heads that fill the matrix.
  static constexpr Heads of(Matrix matrix, size_t width) {
    return {matrix.column_range(0, width), matrix.columns / width, width};
  }

  constexpr Matrix operator[](size_t head) const { return first.column_range(head * step, first.columns); }
  constexpr Heads row_range(size_t row, size_t rows) const {
    return {first.row_range(row, rows), count, step};
  }
  constexpr Heads column_range(size_t column, size_t columns) const {
    return {first.column_range(column, columns), count, step};
  }

  Matrix first;
  size_t count = 1;
  size_t step = 0;
};

}  // namespace noria
