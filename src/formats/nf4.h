#pragma once

#include "formats/packed.h"

namespace noria {

// bitsandbytes' 4 bits, NF4 or FP4: nibbles that choose from the 16 levels in plane 2. Plane 1 has a scale
// for each block, and blocks run on past the end of a row. Under double quantisation a scale is a byte, which
// chooses from the levels in plane 4, and plane 3 has a factor for each 256 of those.
struct Nf4 {
  static constexpr const char* name = "NF4";
  static constexpr bool is_packed = true;
  static constexpr size_t nested_blocks = 256;

  class Row {
   public:
    template <class View>
    NORIA_SHARED Row(const View& weight, size_t row)
        : codes_(weight.planes[0].row(row)),
          levels_(weight.planes[2].start),
          factors_(weight.planes[3].start),
          scale_levels_(weight.planes[4].start),
          block_shift_(weight.packing.block_shift),
          offset_(weight.packing.offset),
          // The levels serve all rows, so their phase counts the rows before this view.
          first_value_((row + weight.planes[2].pitch.phase) * weight.planes[0].pitch.stride * 2) {
      const Pitch& pitch = weight.planes[1].pitch;
      const size_t earlier_rows = (row + pitch.phase) % pitch.rows_per_stride;
      scales_ = weight.planes[1].row(row);
      first_block_ = (first_value_ - earlier_rows * weight.planes[0].pitch.stride * 2) >> block_shift_;
    }

    template <class Lanes>
    NORIA_SHARED void decode(size_t column, float* values) const {
      const float scale = scale_at(column);
      fill_run<Lanes, 4>(4, values, [&](auto, uint32_t first) {
        return Lanes::pick(levels_, fields<Lanes, 4, FieldOrder::pairs_swapped>(codes_ + column / 2, first)) *
               scale;
      });
    }

    NORIA_SHARED float scale_at(size_t column) const {
      return scale_of((first_value_ + column) >> block_shift_);
    }

   private:
    NORIA_SHARED float scale_of(size_t block) const {
      if (factors_ == nullptr) return F32::decode(scales_ + 4 * (block - first_block_));
      const size_t level = load_unaligned<uint8_t>(scales_ + (block - first_block_));
      return F32::decode(scale_levels_ + 4 * level) * F32::decode(factors_ + block / nested_blocks * 4) +
             offset_;
    }

    const std::byte* codes_;
    const std::byte* levels_;
    const std::byte* factors_;
    const std::byte* scale_levels_;
    unsigned block_shift_;
    float offset_;
    size_t first_value_;
    const std::byte* scales_;
    size_t first_block_;  // The one that `scales_` starts with.
  };
};

}  // namespace noria
