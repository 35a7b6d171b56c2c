#pragma once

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

   private:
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

}  // namespace noria
