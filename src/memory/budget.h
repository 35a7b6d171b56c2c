#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "memory/tiling.h"

namespace noria {

// What a model needs beside its tiles.
struct Needs {
  size_t fixed_bytes = 0;    // The host program, threads, norms and biases.
  size_t row_bytes = 0;      // Activations, for each row of a pass.
  size_t request_bytes = 0;  // For each running request, beside its KV.
  std::vector<KvShape> kv_layers;

  // With a device: the rows that its passes can take, and the tiles that never leave it.
  size_t device_rows = 0;
  Both<size_t> device_tile_room{};
};

// Divides a memory budget. Everything here is a pure function of shapes and sizes: `noria plan` prints
// its answers and the engine obeys them. Tiles get whatever the work at hand leaves.
class Budget {
 public:
  // Every budget has room for a pass of this many rows, and workspaces grow in such steps.
  static constexpr size_t row_step = 16;

  // The least budget holds a short exchange in memory.
  static constexpr size_t least_context = 256;

  Budget(size_t bytes, Needs needs, const Both<Tiling>& tilings);

  // The budget to use on a machine with this much available, when the user names none.
  static size_t default_for(size_t available);

  size_t bytes() const { return bytes_; }
  void give_up(size_t bytes) { needs_.fixed_bytes += bytes; }
  const Needs& needs() const { return needs_; }

  // What a request holds once its sequence has this many tokens, of which the last `new_tokens` are still
  // to be computed.
  size_t request_bytes(size_t tokens, size_t new_tokens = SIZE_MAX) const;

  // The least budget that can run one such request, with its KV in memory or spilled to a disk.
  size_t least_in_memory(size_t tokens) const { return floor() + request_bytes(tokens); }
  size_t least_for(size_t tokens) const;

  // The most that running requests may hold together, and the longest sequence that this allows.
  size_t request_room() const { return minus_or_zero(bytes_, floor()); }
  size_t most_tokens() const;

  // KV's share of that. It leaves room for passes of some length, and a longer sequence spills.
  size_t page_room() const;
  size_t tokens_in_memory() const;

  // How much KV is written or read at a time, and the most rows that one such sequence may add in a pass.
  size_t window_bytes() const { return window_bytes_; }
  size_t spilling_rows() const;

  // What may hold the KV of requests that have ended.
  size_t idle_page_room() const;

  // The rows that a pass may have while requests hold `held` bytes.
  size_t pass_rows(size_t held) const;

  // What is left for tiles while requests hold `held` bytes and the workspace has `rows` rows.
  size_t tile_room(size_t held, size_t rows) const;

  // How much of that tiles could do without, and how much they have no use for.
  size_t spare_room(size_t held, size_t rows) const;
  size_t unwanted_room(size_t held, size_t rows) const;

  // How to use that room. The weights that every pass uses come first, and the rest is a cache of experts.
  Both<Placement> place(size_t room) const;

 private:
  struct Tiles {
    size_t all = 0;
    size_t least_ring = 0;
  };

  static Tiles measure(const Tiling& tiling);
  size_t least_rings() const { return tiles_.dense.least_ring + tiles_.experts.least_ring; }
  size_t floor() const;
  size_t largest_page() const;
  size_t choose_window() const;
  size_t wanted_ring(Tiles tiles) const;
  Placement place(size_t room, Tiles tiles, size_t device_room) const;

  size_t bytes_;
  Needs needs_;
  Both<Tiles> tiles_;
  size_t window_bytes_;  // The file's layout depends on it, so it never changes.
};

}  // namespace noria
