#pragma once

#include <numbers>

namespace noria {

enum class NormKind { rms, layer };

struct Activation {
  enum class Kind {
    identity,
    sigmoid,
    silu,
    gelu,
    gelu_tanh,
    relu,
    soft_cap,       // limit * tanh(x / limit)
    clamped_swish,  // g * sigmoid(slope * g) for g = min(x, limit), and a factor f counts as clamp(f) + 1
  };

  Kind kind = Kind::silu;
  float limit = 0;
  float slope = 0;
};

// gelu_tanh(x) = x * sigmoid(gelu_slope * (x + gelu_cubic * x^3))
constexpr float gelu_slope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
constexpr float gelu_cubic = 0.044715F;

}  // namespace noria
