#pragma once

#include "backend/cpu/vector.h"
#include "formats/plane.h"

namespace noria::cpu::NORIA_ISA {

// Asks for a line and those one and two pages on, so that a stream asks for each line three times. On Zen
// that makes it a fifth faster than asking once, at any distance.
[[gnu::always_inline]] inline void prefetch_stream(const std::byte* address) {
  unroll<3>([&](auto page) NORIA_INLINE { __builtin_prefetch(address + page * 4 * KiB); });
}

// While a band of rows is read in spans of `Bytes`, this fetches the band below it in the stored order.
template <size_t Rows, size_t Bytes>
class NextBand {
 public:
  [[gnu::always_inline]] NextBand(const Plane& plane, size_t first_row, size_t span)
      : start_(plane.start + (first_row + Rows) * plane.pitch.stride + span * Rows * Bytes) {}

  // One of `Parts` equal shares of a span's worth. Memory is faster when they are spread through the work.
  template <size_t Parts>
  [[gnu::always_inline]] void fetch(size_t part) const {
    constexpr size_t lines = divide_up(Rows * Bytes, cache_line);
    constexpr size_t share = divide_up(lines, Parts);
    unroll<share>([&](auto i) NORIA_INLINE {
      if (const size_t line = part * share + i; line < lines) prefetch_stream(start_ + line * cache_line);
    });
  }

 private:
  const std::byte* start_;
};

}  // namespace noria::cpu::NORIA_ISA
