#pragma once

#include <algorithm>

#include "backend/cuda/cuda.h"
#include "memory/budget.h"

namespace noria {

// Divides a card's memory, as Budget divides the host's, and is as pure.
class DeviceBudget {
 public:
  // A page takes up to `page_slack` times its size, since all places in a slab suit the largest.
  DeviceBudget(size_t bytes, size_t fixed_bytes, size_t row_bytes, size_t slab_bytes, double page_slack,
               const Both<Tiling>& tilings);

  // The budget to use on a card with this much free, when the user names none.
  static size_t default_for(size_t free) {
    return round_down(minus_or_zero(free, std::max(free / 32, 192 * MiB)), MiB);
  }

  size_t bytes() const { return bytes_; }
  size_t least() const { return fixed_bytes_ + Budget::row_step * row_bytes_; }

  // The most that KV may take. The rest of it goes to RAM.
  size_t page_room() const { return page_room_; }

  size_t pass_rows() const;

  // How many segments of tiles fit beside a workspace of `rows` and `page_bytes` of KV, given that KV has
  // taken `slab_bytes` of the card already.
  size_t segments(size_t page_bytes, size_t slab_bytes, size_t rows) const;

  // Dense segments come first, and experts' after them.
  Both<size_t> split(size_t segments) const;

  // The room of the tiles that are on the card whatever the work.
  Both<size_t> lasting_tile_room() const;

 private:
  size_t bytes_;
  size_t fixed_bytes_;
  size_t row_bytes_;
  size_t slab_bytes_;
  double page_slack_;
  std::vector<size_t> segments_;
  size_t dense_segments_;
  size_t page_room_ = 0;
};

}  // namespace noria
