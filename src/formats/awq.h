#pragma once

#include "formats/packed.h"

namespace noria {

// Stored rows are inputs, and each word holds the nibbles of eight outputs. Plane 1 has a row of scales for
// each group of inputs, and plane 2 a row of zero points, packed like the codes.
struct Awq {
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
};

}  // namespace noria
