#pragma once

#include "backend/cpu/vector.h"
#include "formats/plane.h"

namespace noria::cpu::NORIA_ISA {

// Prefetches for a band of rows that is read in spans of `Bytes`, and on into the bands below it. Memory is
// faster with a stream for each row than with one for all, and when the requests are spread through the work.
template <size_t Rows, size_t Bytes>
class RowsAhead {
 public:
  [[gnu::always_inline]] RowsAhead(const Plane& plane, size_t first_row, size_t span)
      : stride_(plane.pitch.stride) {
    constexpr size_t distance = 1024;
    const auto spans = static_cast<uint32_t>(divide_up(stride_, Bytes));
    const auto wanted = static_cast<uint32_t>(span + divide_up(distance, Bytes));
    start_ = plane.start + (first_row + wanted / spans * Rows) * stride_ + wanted % spans * Bytes;
  }

  // One of `Parts` equal shares of the span.
  template <size_t Parts>
  [[gnu::always_inline]] void fetch(size_t part) const {
    for (size_t row = part * Rows / Parts; row < (part + 1) * Rows / Parts; ++row) {
      unroll<divide_up(Bytes, cache_line)>([&](auto line) NORIA_INLINE {
        const std::byte* address = start_ + row * stride_ + line * cache_line;
        transient_ ? __builtin_prefetch(address, 0, 0) : __builtin_prefetch(address);
      });
    }
  }

 private:
  size_t stride_;
  const std::byte* start_;
  bool transient_ = gains_from_transient_prefetch();
};

}  // namespace noria::cpu::NORIA_ISA
