#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"
#include "memory/tiling.h"

namespace noria {

// The tiles that stay on a device. Each is copied there the first time that it is leased.
class DeviceTiles {
 public:
  DeviceTiles(const Tiling& tiling, Backend& backend)
      : tiling_(tiling), backend_(backend), views_(tiling.tiles().size()), claimed_(views_.size()) {}

  // Call between passes. Keeps what lies in the first `segments`.
  void resize(size_t segments) {
    if (segments < segments_.size()) segments_.resize(segments);
    for (const Tiling::Entry& tile : tiling_.tiles()) {
      if (!holds(tile)) views_[tiling_.index_of(tile)].reset();
    }
    while (segments_.size() < segments)
      segments_.push_back(backend_.allocate(tiling_.segments()[segments_.size()]));
    forget_claims();
  }

  // Notes a coming use. Returns whether the tile will be on the device by then, and so needs no read.
  bool claim(const Tiling::Entry& tile) {
    if (!holds(tile)) return false;
    const bool earlier = claimed_[tiling_.index_of(tile)];
    claimed_[tiling_.index_of(tile)] = true;
    return earlier;
  }

  void forget_claims() {
    for (size_t i = 0; i < views_.size(); ++i) claimed_[i] = views_[i] != nullptr;
  }

  bool is_claimed(const Tiling::Entry& tile) const { return claimed_[tiling_.index_of(tile)]; }
  bool has(const Tiling::Entry& tile) const { return views_[tiling_.index_of(tile)] != nullptr; }
  bool holds(const Tiling::Entry& tile) const { return tile.segment < segments_.size(); }

  // The tile on the device. `loaded` is read only the first time.
  Tile lease(const Tiling::Entry& tile, Tile loaded) {
    auto& view = views_[tiling_.index_of(tile)];
    std::byte* room = segments_[tile.segment].get() + tile.segment_offset;
    if (!view) view = std::make_unique<WeightView>(backend_.keep(std::move(loaded), room));
    return {*view, tile.first_row, {}, true};
  }

 private:
  const Tiling& tiling_;
  Backend& backend_;
  std::vector<Buffer> segments_;
  std::vector<std::unique_ptr<WeightView>> views_;
  std::vector<bool> claimed_;
};

}  // namespace noria
