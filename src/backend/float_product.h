#pragma once

#include "backend/matrix.h"

namespace noria {

// A product of two matrices of floats, for adapters and gradients. On the CPU each output takes its terms one
// by one, in order, so a sum gives the same bits wherever it is cut.
struct FloatProduct {
  enum class Kind {
    add,         // output += left * right
    add_turned,  // output += transposed(left) * right
    dots,        // output = scale * left * transposed(right)
  };

  Kind kind = Kind::add;
  Matrix left;
  Matrix right;
  Matrix output;
  float scale = 1;

  constexpr size_t terms() const { return kind == Kind::add_turned ? left.rows : left.columns; }
};

}  // namespace noria
