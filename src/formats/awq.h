#pragma once

#include "formats/packed.h"

namespace noria {

// Stored rows are inputs, and each word holds the nibbles of eight outputs. Plane 1 has a row of scales for
// each group of inputs, which is whole runs, and plane 2 a row of zero points, packed like the codes.
struct Awq : NibbleBands<Layout::input_major> {
  static constexpr const char* name = "AWQ";
  static constexpr bool is_packed = true;

  class Row {
   public:
    template <class View>
    NORIA_SHARED Row(const View& weight, size_t row)
        : type_(weight.scales),
          codes_(weight.planes[0].row(row)),
          scales_(weight.planes[1].row(row)),
          zeros_(weight.planes[2].row(row)) {}

    template <class Lanes>
    NORIA_SHARED void decode(size_t column, float* values) const {
      fill_run<Lanes, 4>(4, values, [&](auto, uint32_t first) {
        const auto nibbles = [&](const std::byte* row) {
          return fields<Lanes, 4, FieldOrder::evens_first>(row + column / 2, first);
        };
        return Lanes::to_floats(nibbles(codes_) - nibbles(zeros_)) *
               type_.template lanes_at<Lanes>(scales_, column + first);
      });
    }

   private:
    Scales type_;
    const std::byte* codes_;
    const std::byte* scales_;
    const std::byte* zeros_;
  };

  template <class Lanes, class View>
  struct Band {
    const View& weight;
    size_t output;

    Run<Lanes> run(size_t input) const {
      const size_t column = weight.first_column + output;
      const auto nibbles = [&](const std::byte* row) {
        return fields<Lanes, 4, FieldOrder::evens_first>(row + column / 8 * 4,
                                                         Lanes::count < 8 ? column % 8 : 0);
      };
      Run<Lanes> run{};
      const std::byte* row = weight.planes[0].row(input);
      // A cache line serves 128 outputs, and the bands among those take turns to fetch a later one.
      constexpr size_t turns = 128 / Lanes::count;
      for (size_t i = column / Lanes::count % turns; i < run_values; i += turns)
        __builtin_prefetch(row + i * weight.planes[0].pitch.stride + column / 2 + 128, 0, 2);
      NORIA_UNROLL
      for (size_t i = 0; i < run_values; ++i, row += weight.planes[0].pitch.stride)
        run.codes[i % 2 * 4 + i / 8] |= nibbles(row) << i % 8 / 2 * 8;
      run.scales[0] = weight.scales.template lanes_at<Lanes>(weight.planes[1].row(input), column);
      run.bases[0] = -run.scales[0] * Lanes::to_floats(nibbles(weight.planes[2].row(input)));
      return run;
    }
  };
};

}  // namespace noria
