#pragma once

#include <algorithm>
#include <cstdint>

#include "base/sizes.h"

namespace noria {

// Caps the memory for tiles when the machine runs short, since swapping costs far more than streaming.
class PressureValve {
 public:
  // It acts when less than this would be left, and then aims to leave twice as much.
  static constexpr size_t least_free = 64 * MiB;

  // Between updates.
  static constexpr double period_seconds = 0.25;

  // `held` is what tiles take now, and `allowed` what they may take before the next update.
  void update(size_t available, size_t held, size_t allowed) {
    const size_t affordable = minus_or_zero(held + available, 2 * least_free);
    const bool short_of_memory = held + available < std::min(allowed, cap_) + least_free;
    if (short_of_memory || minus_or_zero(affordable, cap_) > 2 * least_free) cap_ = affordable;
  }

  size_t cap() const { return cap_; }

 private:
  size_t cap_ = SIZE_MAX;
};

}  // namespace noria
