#pragma once

#include <algorithm>
#include <cmath>

#include "formats/block.h"

// Helpers for a block format's encode_block(values, block). That takes finite values, and gives the same
// bytes on every processor.
namespace noria {

// The value of a run that is farthest from 0.
inline float extreme_of(const float* values) {
  const auto [least, most] = std::minmax_element(values, values + run_values);
  return -*least > *most ? *least : *most;
}

inline float inverse_or_zero(float scale) { return std::abs(scale) > 1e-30F ? 1 / scale : 0; }

}  // namespace noria
