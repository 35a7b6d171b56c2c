#pragma once

#include <algorithm>

#include "formats/packed.h"

namespace noria {

// compressed-tensors' pack-quantized: each word holds neighbouring inputs. Plane 1 has each row's scales. Any
// zero points follow, packed along the rows, and then any groups of the inputs.
struct PackedIntegers {
  static constexpr const char* name = "packed integers";
  static constexpr bool is_packed = true;

  class Row {
   public:
    template <class View>
    NORIA_SHARED Row(const View& weight, size_t row)
        : packing_(weight.packing),
          type_(weight.scales),
          shift_((row + weight.planes[2].pitch.phase) * packing_.bits % 32),
          codes_(weight.planes[0].row(row)),
          scales_(weight.planes[1].row(row)),
          zeros_(weight.planes[2].row(row)),
          order_(packing_.has_zeros ? weight.planes[3].start : weight.planes[2].start) {}

    template <class Lanes>
    NORIA_SHARED void decode(size_t column, float* values) const {
      if (!packing_.has_order)
        return decode<Lanes>(
            column, values,
            [group = group_at(static_cast<uint32_t>(column) / type_.columns)](uint32_t) { return group; });
      decode<OneLane>(column, values, [&](uint32_t i) {
        return group_at(load_unaligned<uint32_t>(order_ + 4 * (column + i)) % packing_.groups);
      });
    }

    struct Group {
      float scale;
      uint32_t zero;
    };

    NORIA_SHARED Group group_at(size_t index) const {
      const uint32_t levels = 1U << packing_.bits;
      return {type_.at(scales_, index),
              packing_.has_zeros ? load_unaligned<uint32_t>(zeros_ + 4 * index) >> shift_ & (levels - 1)
                                 : levels / 2};
    }

   private:
    template <class Lanes, class GroupOf>
    NORIA_SHARED void decode(size_t column, float* values, const GroupOf& group_of) const {
      fill_run<Lanes, 4, 8, 2>(packing_.bits, values, [&](auto bits, uint32_t first) {
        constexpr unsigned width = decltype(bits)::value;
        const Group group = group_of(first);
        return Lanes::to_floats(fields<Lanes, width>(codes_ + column * width / 8, first) - group.zero) *
               group.scale;
      });
    }

    Packing packing_;
    Scales type_;
    uint32_t shift_;
    const std::byte* codes_;
    const std::byte* scales_;
    const std::byte* zeros_;
    const std::byte* order_;
  };
};

// At 4 bits, with groups that lie in order.
struct PackedNibbles : PackedIntegers, NibbleBands<Layout::output_major> {
  static constexpr const char* name = "packed 4-bit integers";

  template <class Lanes, class View>
  struct Band {
    const View& weight;
    size_t output;
    size_t group_end = 0;
    typename Lanes::Floats scales{};
    typename Lanes::Floats bases{};

    Run<Lanes> run(size_t input) {
      const size_t rows = std::min<size_t>(Lanes::count, minus_or_zero(weight.rows, output));
      if (input >= group_end) read_group(static_cast<uint32_t>(input) / weight.scales.columns, rows);
      typename Lanes::Words words[4];
      Lanes::load_across(weight.planes[0].row(output) + input / 2, weight.planes[0].pitch.stride, rows,
                         words);
      Run<Lanes> run = run_of_words<Lanes>(words);
      run.scales[0] = scales;
      run.bases[0] = bases;
      return run;
    }

    void read_group(size_t index, size_t rows) {
      group_end = (index + 1) * weight.scales.columns;
      scales = Lanes::gather_scales(weight.scales, weight.planes[1], output, rows, index);
      bases = scales * -8.0F;
      for (size_t lane = 0; lane < rows && weight.packing.has_zeros; ++lane)
        bases[lane] = -scales[lane] * static_cast<float>(Row(weight, output + lane).group_at(index).zero);
    }
  };
};

}  // namespace noria
