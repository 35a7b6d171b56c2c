#pragma once

#include "formats/encoding.h"

namespace noria {

// An F16 scale, then 32 nibbles that choose from levels which lie closer together near 0.
struct Iq4Nl {
  static constexpr const char* name = "IQ4_NL";
  static constexpr size_t block_values = 32;
  static constexpr std::array<size_t, 1> block_bytes{18};
  static constexpr size_t group_values = 32;
  static constexpr Codes codes = Codes::signed_bytes;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t /*index*/) {
    Run<Block> run{};
    constexpr CodeTable table = code_table(levels);
    run.take_nibbles(block, 2);
    run.look_up(table);
    run.scales[0] = block.half(0);
    return run;
  }

  static constexpr std::array<int, 16> levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                              1,    13,   25,  38,  53,  69,  89,  113};

  // Tries scales that put the extreme value near either end of the levels, and keeps the least squared error.
  static void encode_block(const float* values, std::byte* block) {
    const float inverse = inverse_or_zero(extreme_of(values));
    std::array<uint8_t, run_values> chosen{};
    float best_scale = 0;
    float best_gain = 0;
    for (const float end :
         {-139.0F, -133.0F, -127.0F, -121.0F, -115.0F, -104.0F, 125.0F, 119.0F, 113.0F, 107.0F}) {
      choose(values, end * inverse, chosen);
      std::array<float, 4> products{};
      int squares = 0;
      for (size_t i = 0; i < run_values; ++i) {
        products[i % 4] += values[i] * static_cast<float>(levels[chosen[i]]);
        squares += levels[chosen[i]] * levels[chosen[i]];
      }
      const float product = (products[0] + products[1]) + (products[2] + products[3]);
      const float scale = product / static_cast<float>(squares);
      if (scale * product <= best_gain) continue;
      best_gain = scale * product;
      best_scale = scale;
    }
    const uint16_t half = F16::encode(best_scale);
    memcpy(block, &half, sizeof half);
    choose(values, inverse_or_zero(F16::decode(block)), chosen);
    for (size_t i = 0; i < run_values / 2; ++i)
      block[2 + i] = static_cast<std::byte>(chosen[i] | chosen[i + run_values / 2] << 4);
  }

 private:
  // The nearest level to each value times `inverse`. The midpoints between levels are multiples of a half.
  static void choose(const float* values, float inverse, std::array<uint8_t, run_values>& chosen) {
    static constexpr auto nearest = [] {
      std::array<uint8_t, 512> table{};
      for (int halves = 0; halves < 512; ++halves) {
        for (size_t i = 1; i < levels.size(); ++i)
          table[halves] += halves - 256 >= levels[i - 1] + levels[i] ? 1 : 0;
      }
      return table;
    }();
    std::array<int, run_values> places{};
    for (size_t i = 0; i < run_values; ++i) places[i] = static_cast<int>(values[i] * (2 * inverse) + 256);
    for (size_t i = 0; i < run_values; ++i) chosen[i] = nearest[std::clamp(places[i], 0, 511)];
  }
};

}  // namespace noria
