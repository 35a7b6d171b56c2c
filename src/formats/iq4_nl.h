#pragma once

#include <utility>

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
    const float extreme = extreme_of(values);
    const float to_shares = whole * inverse_or_zero(extreme);
    std::array<int16_t, run_values> shares{};
    for (size_t i = 0; i < run_values; ++i)
      shares[i] = static_cast<int16_t>(nearest_integer(values[i] * to_shares));

    float best_scale = 0;
    float best_gain = 0;
    for (const int end : {-139, -133, -127, -121, -115, -104, 125, 119, 113, 107}) {
      const auto [product, squares] = fit(shares, end);
      const float scale = static_cast<float>(product) / static_cast<float>(squares);
      const float gain = scale * static_cast<float>(product);
      best_scale = gain > best_gain ? scale : best_scale;
      best_gain = std::max(gain, best_gain);
    }

    const float inverse = store_scale(best_scale * (extreme / whole), block);
    std::array<int16_t, run_values> halves{};
    for (size_t i = 0; i < run_values; ++i)
      halves[i] = static_cast<int16_t>(nearest_integer(values[i] * (2 * inverse) - 0.5F));
    std::array<uint8_t, run_values> codes{};
    for (size_t i = 0; i < run_values; ++i) codes[i] = nearest_code(halves[i], Gaps());
    store_nibbles(codes, block + 2);
  }

 private:
  using Gaps = std::make_index_sequence<levels.size() - 1>;

  // The search takes each value as a share of the extreme one, which counts as this.
  static constexpr int whole = 1 << 14;

  // These count the midpoints between levels that lie below a value. A table would not vectorise.
  template <size_t... Gap>
  static uint8_t nearest_code(int16_t halves, std::index_sequence<Gap...> /*gaps*/) {
    return static_cast<uint8_t>((int{halves >= levels[Gap] + levels[Gap + 1]} + ...));
  }

  template <size_t... Gap>
  static int8_t nearest_level(int8_t floor, std::index_sequence<Gap...> /*gaps*/) {
    return static_cast<int8_t>(
        (levels[0] + ... +
         (-int{floor >= (levels[Gap] + levels[Gap + 1]) >> 1} & (levels[Gap + 1] - levels[Gap]))));
  }

  // Rounds to levels with the extreme value at `end`. Returns the sums of share * level and level * level.
  static std::array<int, 2> fit(const std::array<int16_t, run_values>& shares, int end) {
    const auto factor = static_cast<int16_t>(end * (65536 / whole));
    std::array<int8_t, run_values> chosen{};
    for (size_t i = 0; i < run_values; ++i) {
      const auto floor = static_cast<int16_t>(shares[i] * factor >> 16);
      chosen[i] = static_cast<int8_t>(std::min<int16_t>(std::max<int16_t>(floor, -128), 127));
    }
    for (int8_t& place : chosen) place = nearest_level(place, Gaps());
    int product = 0;
    int squares = 0;
    for (size_t i = 0; i < run_values; ++i) {
      product += shares[i] * chosen[i];
      squares += chosen[i] * chosen[i];
    }
    return {product, squares};
  }
};

}  // namespace noria
