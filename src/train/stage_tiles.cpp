#include "train/stage_tiles.h"

#include <utility>

namespace noria {

Stage Stage::of(const Architecture& model, size_t index) {
  const auto first_of = [&](size_t stage) {
    return stage < model.layers.size() ? model.layers[stage].first_matrix
                                       : model.head.matrix + stage - model.layers.size();
  };
  return {first_of(index), first_of(index + 1)};
}

std::span<const Tiling::Entry> Stage::tiles(const Tiling& tiling) const {
  return {tiling.tiles_of(first).begin(), tiling.tiles_of(end - 1).end()};
}

size_t Stage::ring_room(const Tiling& tiling, size_t resident_room) const {
  size_t room = 0;
  for (const Tiling::Entry& tile : tiles(tiling))
    room += Tiling::is_resident(tile, resident_room) ? 0 : tile.room;
  return room > 0 ? room + tiling.largest_room() : 0;  // A tile's worth may be lost where the ring wraps.
}

void StageTiles::enter(Stage stage, std::optional<Stage> next) {
  store_.begin_pass();  // So that this layer's experts may take the homes of the last one's.
  holding_ = fits(stage) ? stage.tiles(store_.dense().tiling()) : std::span<const Tiling::Entry>();
  if (holding_.empty()) return;
  if (!std::exchange(next_is_announced_, next && fits(*next))) announce_all(stage);
  if (next && next_is_announced_) announce_all(*next);
}

void StageTiles::leave() {
  if (!holding_.empty()) lease(holding_.back());
  held_.clear();
}

void StageTiles::announce(WeightId matrix) {
  if (holding_.empty()) store_.dense().announce(matrix);
}

Tile StageTiles::lease(const Tiling::Entry& tile) {
  if (holding_.empty()) return store_.dense().lease(tile);
  const auto index = static_cast<size_t>(&tile - holding_.data());
  while (held_.size() <= index) held_.push_back(store_.dense().lease(holding_[held_.size()]));
  return held_[index];
}

void StageTiles::cancel() noexcept {
  held_.clear();
  next_is_announced_ = false;
  store_.cancel();
}

bool StageTiles::fits(Stage stage) const {
  const Placement placement = store_.placement().dense;
  return stage.ring_room(store_.dense().tiling(), placement.resident_room) <= placement.ring_room;
}

void StageTiles::announce_all(Stage stage) {
  for (WeightId matrix = stage.first; matrix < stage.end; ++matrix) store_.dense().announce(matrix);
}

}  // namespace noria
