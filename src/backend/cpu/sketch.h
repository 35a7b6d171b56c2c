#pragma once

#include "backend/cpu/staging.h"

// Rounds weights to Q4_0 about as fast as they are read. Each lane takes a block of its own.
namespace noria::cpu::NORIA_ISA {

inline void sketch_blocks(const float* values, size_t blocks, std::byte* destination) {
  constexpr float rounder = 0x1.8p23F;  // Adding this leaves the nearest integer in the low bits.
  Floats block[run_values];
  for (size_t first = 0; first < run_values; first += lanes) {
    unroll<lanes>([&](auto lane)
                      NORIA_INLINE { block[first + lane] = load(values + lane * run_values + first); });
    Simd::transpose(block + first);
  }
  Floats highest{};
  Floats lowest{};
  for (const Floats value : block) {
    highest = maximum(highest, value);
    lowest = value < lowest ? value : lowest;
  }
  const Floats extreme = highest > -lowest ? highest : lowest;
  const Floats to_shares = maximum(highest, -lowest) > 1e-30F ? 1.0F / extreme : Floats{};
  const auto level_of = [](Floats scaled) NORIA_INLINE {
    const Floats bounded = maximum(scaled < 7.0F ? scaled : splat(7), splat(-8));
    return (bounded + rounder) - rounder;
  };

  // Puts the extreme value at a few places near the longer end of the levels, and keeps the least error.
  Floats best_factor{};
  Floats best_scale{};
  Floats best_gain{};
  for (const float end : {-7.6F, -8.1F, -8.7F}) {
    const Floats factor = to_shares * end;
    Floats product{};
    Floats squares{};
    for (const Floats value : block) {
      const Floats level = level_of(value * factor);
      product = Simd::fma(level, value, product);
      squares = Simd::fma(level, level, squares);
    }
    const Floats scale = product / maximum(squares, splat(1));
    const auto better = scale * product > best_gain;
    best_gain = better ? scale * product : best_gain;
    best_scale = better ? scale : best_scale;
    best_factor = better ? factor : best_factor;
  }

  Words nibbles[4] = {};
  unroll<run_values>([&](auto i) NORIA_INLINE {
    const Words code = same_bits<Words>(level_of(block[i] * best_factor) + (rounder + 8)) & 15;
    nibbles[i % 16 / 4] |= code << (i % 4 * 8 + i / 16 * 4);
  });
  for (size_t lane = 0; lane < blocks; ++lane, destination += Q4_0::block_bytes[0]) {
    const uint16_t half = F16::encode(best_scale[lane]);
    const std::array<uint32_t, 4> words{nibbles[0][lane], nibbles[1][lane], nibbles[2][lane],
                                        nibbles[3][lane]};
    memcpy(destination, &half, sizeof half);
    memcpy(destination + sizeof half, words.data(), sizeof words);
  }
}

inline void sketch(const WeightView& weight, std::byte* destination) {
  const StageRow stage = stager_of(weight.format);
  std::array<float, lanes * run_values> values{};
  for (size_t row = 0; row < weight.rows; ++row) {
    for (size_t column = 0; column < weight.columns; column += values.size()) {
      const size_t count = std::min(values.size(), weight.columns - column);
      stage(weight, row, column, count, values.data());
      sketch_blocks(values.data(), count / run_values, destination);
      destination += count / run_values * Q4_0::block_bytes[0];
    }
  }
}

}  // namespace noria::cpu::NORIA_ISA
