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

inline void mix_rows(Matrix source, std::span<const Pick> picks, Matrix output) {
  const size_t each = picks.size() / output.rows;
  for (size_t row = 0; row < output.rows; ++row) {
    for (size_t i = 0; i < output.columns; i += lanes) {
      Floats sum{};
      for (const Pick pick : picks.subspan(row * each, each))
        sum = Simd::fma(load_until(source.row(pick.row), i, output.columns), splat(pick.factor), sum);
      store_until(output.row(row), i, output.columns, sum);
    }
  }
}

inline void norm(Matrix input, NormKind kind, float epsilon, const float* scale, const float* bias,
                 Matrix output) {
  const size_t count = input.columns;
  for (size_t row = 0; row < input.rows; ++row) {
    const float* values = input.row(row);
    float* normed = output.row(row);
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
    for (size_t i = 0; i < count; ++i) normed[i] = normed[i] * factor * (scale != nullptr ? scale[i] : 1);
    if (bias == nullptr) continue;
    for (size_t i = 0; i < count; ++i) normed[i] += bias[i];
  }
}

inline void activate(Matrix values, Activation activation, Matrix factors, Matrix output) {
  const auto apply = [&](const auto& function) {
    for (size_t row = 0; row < values.rows; ++row) {
      for (size_t i = 0; i < values.columns; i += lanes) {
        const Floats factor = factors ? load_until(factors.row(row), i, values.columns) : splat(1);
        store_until(output.row(row), i, values.columns,
                    function(load_until(values.row(row), i, values.columns), factor));
      }
    }
  };
  const auto at_most = [&](Floats x) { return x > activation.limit ? splat(activation.limit) : x; };
  switch (activation.kind) {
    case Activation::Kind::identity:
      return apply([](Floats x, Floats factor) { return x * factor; });
    case Activation::Kind::sigmoid:
      return apply([](Floats x, Floats factor) { return factor / (1.0F + exp(-x)); });
    case Activation::Kind::silu:
      return apply([](Floats x, Floats factor) { return silu(x) * factor; });
    case Activation::Kind::gelu_tanh:
      return apply([](Floats x, Floats factor) {
        return x / (1.0F + exp(-gelu_slope * (x + gelu_cubic * x * x * x))) * factor;
      });
    case Activation::Kind::gelu:
      return apply([](Floats x, Floats factor) {
        Floats erf = x / std::numbers::sqrt2_v<float>;
        for (size_t lane = 0; lane < lanes; ++lane) erf[lane] = std::erf(erf[lane]);
        return 0.5F * x * (1.0F + erf) * factor;
      });
    case Activation::Kind::relu:
      return apply([](Floats x, Floats factor) { return (x < 0.0F ? Floats{} : x) * factor; });
    case Activation::Kind::soft_cap:
      return apply([&](Floats x, Floats factor) { return soft_cap(x, activation.limit) * factor; });
    case Activation::Kind::clamped_swish:
      return apply([&](Floats x, Floats factor) {
        return at_most(x) / (1.0F + exp(-activation.slope * at_most(x))) * (1.0F - at_most(-at_most(factor)));
      });
  }
}

template <size_t Step>
void rotate_pairs(float* __restrict first, float* __restrict second, const float* angles, size_t pairs) {
  for (size_t i = 0; i < pairs; ++i) {
    const float x = first[i * Step];
    const float y = second[i * Step];
    first[i * Step] = x * angles[i] - y * angles[pairs + i];
    second[i * Step] = y * angles[i] + x * angles[pairs + i];
  }
}

inline void rotate(Matrix head, Pairing pairing, Matrix angles) {
  const size_t pairs = angles.columns / 2;
  for (size_t row = 0; row < head.rows; ++row) {
    if (pairing == Pairing::halves) {
      rotate_pairs<1>(head.row(row), head.row(row) + pairs, angles.row(row), pairs);
    } else {
      rotate_pairs<2>(head.row(row), head.row(row) + 1, angles.row(row), pairs);
    }
  }
}

}  // namespace noria::cpu::NORIA_ISA
