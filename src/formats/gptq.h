#pragma once

#include "formats/packed.h"

namespace noria {

// Stored rows are inputs, and each word holds neighbouring inputs of one output. Plane 1 has a row of scales
// for each group of inputs, and plane 2 a row of zero points, packed along the outputs.
struct Gptq {
  static constexpr const char* name = "GPTQ";
  static constexpr bool is_packed = true;

  class Row {
   public:
    template <class View>
    NORIA_SHARED Row(const View& weight, size_t row) : packing_(weight.packing), type_(weight.scales) {
      const size_t bits = packing_.bits;
      const size_t outputs = weight.planes[0].pitch.stride / bits / 4;
      const size_t bit = (row + weight.planes[0].pitch.phase) % 32 * bits;
      const size_t group =
          packing_.has_order ? load_unaligned<uint32_t>(weight.planes[3].row(row)) % packing_.groups : 0;
      shift_ = bit % 32;
      codes_ = weight.planes[0].row(row) + bit / 32 * outputs * 4;
      carried_ = shift_ + bits > 32 ? codes_ + outputs * 4 : nullptr;
      scales_ = weight.planes[1].row(row) + group * outputs * type_.value_bytes();
      zeros_ = weight.planes[2].row(row) + group * outputs * bits / 8;
    }

    template <class Lanes>
    NORIA_SHARED void decode(size_t column, float* values) const {
      using Words = typename Lanes::Words;
      fill_run<Lanes, 4, 8, 3, 2>(packing_.bits, values, [&](auto bits, uint32_t first) {
        constexpr unsigned width = decltype(bits)::value;
        constexpr uint32_t mask = (1U << width) - 1;
        Words code = load_unaligned<Words>(codes_ + 4 * (column + first)) >> shift_;
        if (width == 3 && carried_ != nullptr)
          code |= load_unaligned<Words>(carried_ + 4 * (column + first)) << (32 - shift_);
        // The format's makers take 1 from all fields of a word at once, so a zero point of 0 borrows from the
        // next.
        const uint32_t one = packing_.zeros_less_one ? 1 : 0;
        Words zero =
            fields<Lanes, width>(zeros_ + column * width / 8, first, width == 3 ? 0 : one * (~0U / mask));
        if (width == 3) zero = (zero + one) & mask;
        return Lanes::to_floats((code & mask) - zero) *
               type_.template lanes_at<Lanes>(scales_, column + first);
      });
    }

   private:
    Packing packing_;
    Scales type_;
    uint32_t shift_;
    const std::byte* codes_;
    const std::byte* carried_;  // The next words, if a field of 3 bits runs on into them.
    const std::byte* scales_;
    const std::byte* zeros_;
  };
};

// At 4 bits, with groups that are whole runs and lie in order.
struct GptqNibbles : Gptq, NibbleBands<Layout::input_major> {
  static constexpr const char* name = "GPTQ 4-bit";

  template <class Lanes, class View>
  struct Band {
    const View& weight;
    size_t output;

    Run<Lanes> run(size_t input) const {
      const size_t column = weight.first_column + output;
      typename Lanes::Words words[4];
      NORIA_UNROLL
      for (size_t i = 0; i < 4; ++i) {
        const std::byte* stored =
            weight.planes[0].row(input) + i * weight.planes[0].pitch.stride / 4 + 4 * column;
        __builtin_prefetch(stored + 256);
        words[i] = load_unaligned<typename Lanes::Words>(stored);
      }
      Run<Lanes> run = run_of_words<Lanes>(words);
      const auto zeros =
          fields<Lanes, 4>(weight.planes[2].row(input) + column / 8 * 4, Lanes::count < 8 ? column % 8 : 0,
                           weight.packing.zeros_less_one ? 0x11111111 : 0);
      run.scales[0] = weight.scales.template lanes_at<Lanes>(weight.planes[1].row(input), column);
      run.bases[0] = -run.scales[0] * Lanes::to_floats(zeros);
      return run;
    }
  };
};

}  // namespace noria
