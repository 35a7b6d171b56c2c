#pragma once

#include <cmath>
#include <numbers>

#include "backend/backend.h"
#include "backend/cpu/vector.h"

namespace noria::cpu::NORIA_ISA {

inline void add(Matrix sum, Matrix addend) {
  for (size_t row = 0; row < sum.rows; ++row) {
    float* __restrict values = sum.row(row);
    const float* __restrict added = addend.row(row);
    for (size_t i = 0; i < sum.columns; ++i) values[i] += added[i];
  }
}

inline void norm(Matrix input, NormKind kind, float epsilon, const float* scale, const float* bias,
                 Matrix output) {
  const size_t count = input.columns;
  for (size_t row = 0; row < input.rows; ++row) {
    const float* values = input.row(row);
    float* __restrict normed = output.row(row);
    float mean = 0;
    if (kind == NormKind::layer) {
      Floats sums{};
      for (size_t i = 0; i < count; i += lanes) sums += load_until(values, i, count);
      mean = sum_lanes(sums) / static_cast<float>(count);
    }
    for (size_t i = 0; i < count; ++i) normed[i] = values[i] - mean;
    Floats squares{};
    for (size_t i = 0; i < count; i += lanes) {
      const Floats centred = load_until(normed, i, count);
      squares = Simd::fma(centred, centred, squares);
    }
    const float factor = 1 / std::sqrt(sum_lanes(squares) / static_cast<float>(count) + epsilon);
    for (size_t i = 0; i < count; ++i) normed[i] = normed[i] * factor * scale[i];
    if (bias == nullptr) continue;
    for (size_t i = 0; i < count; ++i) normed[i] += bias[i];
  }
}

template <class Function>
void activate_with(Matrix values, Matrix factors, const Function& function) {
  for (size_t row = 0; row < values.rows; ++row) {
    for (size_t i = 0; i < values.columns; i += lanes) {
      Floats result = function(load_until(values.row(row), i, values.columns));
      if (factors) result *= load_until(factors.row(row), i, values.columns);
      store_until(values.row(row), i, values.columns, result);
    }
  }
}

inline void activate(Matrix values, Activation activation, Matrix factors) {
  switch (activation) {
    case Activation::silu:
      return activate_with(values, factors, [](Floats x) { return x / (1.0F + exp(-x)); });
    case Activation::gelu_tanh:
      return activate_with(values, factors, [](Floats x) {
        return x / (1.0F + exp(-gelu_slope * (x + gelu_cubic * x * x * x)));
      });
    case Activation::gelu:
      return activate_with(values, factors, [](Floats x) {
        Floats erf = x / std::numbers::sqrt2_v<float>;
        for (size_t lane = 0; lane < lanes; ++lane) erf[lane] = std::erf(erf[lane]);
        return 0.5F * x * (1.0F + erf);
      });
    case Activation::relu:
      return activate_with(values, factors, [](Floats x) { return x < 0.0F ? Floats{} : x; });
  }
}

inline void rotate(Matrix heads, size_t head_size, Matrix angles) {
  const size_t half = angles.columns / 2;
  for (size_t row = 0; row < heads.rows; ++row) {
    const float* cosines = angles.row(row);
    const float* sines = cosines + half;
    for (size_t head = 0; head < heads.columns; head += head_size) {
      float* first = heads.row(row) + head;
      float* second = first + half;
      for (size_t i = 0; i < half; i += lanes) {
        const Floats x = load_until(first, i, half);
        const Floats y = load_until(second, i, half);
        const Floats cosine = load_until(cosines, i, half);
        const Floats sine = load_until(sines, i, half);
        store_until(first, i, half, x * cosine - y * sine);
        store_until(second, i, half, y * cosine + x * sine);
      }
    }
  }
}

}  // namespace noria::cpu::NORIA_ISA
