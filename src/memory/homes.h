#pragma once

#include <deque>
#include <exception>
#include <list>
#include <map>
#include <optional>

#include "backend/backend.h"
#include "base/clock.h"
#include "base/mapping.h"
#include "memory/tiling.h"

namespace noria {

// A tile's way into host memory. Between `requested` and `view` or `error`, a read is under way.
struct Arrival {
  std::byte* room = nullptr;
  bool requested = false;
  bool guessed = false;  // It was requested on a guess, and nothing has used it yet.
  std::optional<WeightView> view;
  std::exception_ptr error;
};

// The host memory in which tiles stay. A tile that every pass uses has a home of its own, or none. Experts'
// tiles share the homes of their size, which go to the most recently used. The caller locks.
class Homes {
 public:
  // Whether a tile that has no home may take one from another.
  enum class Claim { free_homes_only, evict };

  Homes(const Tiling& tiling, Backend& backend);

  // Keeps the tiles whose homes still fit. No read may be under way.
  void resize(size_t room);

  // No tile loses its home in a pass that has used it. So a cache that is smaller than one pass's experts
  // keeps some of them, where plain recency would keep none until its next use.
  void begin_pass() { ++pass_; }

  // The tile's home, or null. This counts as a use, and under Claim::evict as the most recent.
  Arrival* find(const Tiling::Entry& tile, Claim claim);

  // The same, but takes a home if the tile has none and one is to be had.
  Arrival* take(const Tiling::Entry& tile, Claim claim);

  // After reads were dropped.
  void forget_requests();

  // Memory that no tile has asked for yet.
  size_t untouched_room() const { return minus_or_zero(memory_.size(), touched_room_); }

  // Pins the homes that are in use, for as long as the back end agrees to. It needs no lock.
  void pin(Heartbeat& heartbeat, const std::function<bool(const Tiling::Entry&)>& is_wanted);

 private:
  struct Home : Arrival {
    const Tiling::Entry* place = nullptr;  // The tile that gave it its address and size.
    const Tiling::Entry* tile = nullptr;
    size_t last_pass = 0;
    std::list<Home*>::iterator turn;
    std::shared_ptr<void> pin;
  };

  const Tiling& tiling_;
  Backend& backend_;
  Mapping memory_;
  std::deque<Home> homes_;  // By address.
  std::vector<Home*> home_of_;
  std::map<size_t, std::list<Home*>> turns_;  // For each size: free homes, then the least recently used.
  size_t pass_ = 1;
  size_t touched_room_ = 0;
  size_t pinnable_room_ = SIZE_MAX;  // Only homes within this are pinned.
  bool all_pinned_ = true;
};

}  // namespace noria
