#include "memory/homes.h"

namespace noria {

Homes::Homes(const Tiling& tiling, Backend& backend)
    : tiling_(tiling),
      backend_(backend),
      memory_(Mapping::reserve(tiling.total_room())),
      home_of_(tiling.tiles().size()) {}

void Homes::resize(size_t room) {
  for (; !homes_.empty() && !Tiling::is_resident(*homes_.back().place, room); homes_.pop_back()) {
    const Home& home = homes_.back();
    turns_[home.place->room].erase(home.turn);
    if (home.tile == nullptr) continue;
    home_of_[tiling_.index_of(*home.tile)] = nullptr;
    touched_room_ -= home.place->room;
  }
  memory_.resize(room);
  // The lowest addresses are filled first, since the highest are the first to be given back.
  std::map<size_t, std::list<Home*>::iterator> first_older;
  while (homes_.size() < tiling_.tiles().size() &&
         Tiling::is_resident(tiling_.by_home(homes_.size()), room)) {
    const Tiling::Entry& place = tiling_.by_home(homes_.size());
    // Making the home is the last step that can fail, so none is ever without its turn.
    std::list<Home*>& turns = turns_[place.room];
    const auto before = first_older.try_emplace(place.room, turns.begin()).first->second;
    std::list<Home*> own(1);
    Home& home = homes_.emplace_back();
    home.place = &place;
    home.room = memory_.data() + place.home;
    home.turn = own.begin();
    own.front() = &home;
    turns.splice(before, own);
  }
}

Arrival* Homes::find(const Tiling::Entry& tile, Claim claim) {
  Home* home = home_of_[tiling_.index_of(tile)];
  if (home == nullptr) return nullptr;
  home->last_pass = pass_;
  if (claim == Claim::evict) turns_[tile.room].splice(turns_[tile.room].end(), turns_[tile.room], home->turn);
  return home;
}

Arrival* Homes::take(const Tiling::Entry& tile, Claim claim) {
  if (Arrival* own = find(tile, claim)) return own;
  const std::list<Home*>& turns = turns_[tile.room];
  if (tiling_.is_routed() ? turns.empty() : tile.rank >= homes_.size()) return nullptr;
  Home& home = tiling_.is_routed() ? *turns.front() : homes_[tile.rank];
  if (home.tile != nullptr) {
    const bool is_arriving = home.requested && !home.view && !home.error;
    if (claim != Claim::evict || home.last_pass == pass_ || is_arriving) return nullptr;
    home_of_[tiling_.index_of(*home.tile)] = nullptr;
  } else {
    touched_room_ += tile.room;
  }
  if (!home.pin && Tiling::is_resident(*home.place, pinnable_room_)) all_pinned_ = false;
  static_cast<Arrival&>(home) = {home.room, false, false, {}, {}};
  home.tile = &tile;
  home_of_[tiling_.index_of(tile)] = &home;
  return find(tile, Claim::evict);
}

void Homes::forget_requests() {
  for (Home& home : homes_) {
    home.requested = home.view.has_value();
    home.guessed = home.guessed && home.requested;
    home.error = nullptr;
  }
}

void Homes::pin(Heartbeat& heartbeat, const std::function<bool(const Tiling::Entry&)>& is_wanted) {
  // What a refused pin ran out of, the driver needs too.
  constexpr size_t left_for_the_driver = 256 * MiB;
  if (all_pinned_) return;
  size_t pinned = 0;
  for (Home& home : homes_) {
    if (!Tiling::is_resident(*home.place, pinnable_room_)) break;
    if (home.tile == nullptr || !is_wanted(*home.tile)) continue;
    heartbeat.beat();
    if (!home.pin) home.pin = backend_.pin(home.room, home.place->room);
    if (home.pin) {
      pinned += home.place->room;
      continue;
    }
    pinnable_room_ = minus_or_zero(pinned, left_for_the_driver);
    for (Home& other : homes_) {
      if (!Tiling::is_resident(*other.place, pinnable_room_)) other.pin.reset();
    }
  }
  all_pinned_ = true;
}

}  // namespace noria
