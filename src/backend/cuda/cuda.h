#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backend/backend.h"
#include "base/clock.h"

// The CUDA back end as the rest of Noria sees it. A build without CUDA links absent.cpp in its place.
namespace noria::cuda {

struct Card {
  int index = 0;
  std::string name;
  size_t free_bytes = 0;
  size_t multiprocessors = 0;
  bool has_bf16 = false;  // False on Turing, and wherever the environment variable NORIA_CUDA_TURING is set.
};

struct Search {
  std::optional<Card> card;
  std::string problem;   // Why there is none.
  bool present = false;  // A card is there, although it cannot be used.
};

Search find_card(int index);

// The name of a card, straight from the driver, if there is both.
std::optional<std::string> name_from_driver(int index);

// Allocations on a card are rounded up to this.
constexpr size_t granule = 2 * MiB;

// What the driver, the runtime and cuBLAS take for themselves. Most of it is stacks for every thread that
// the card can hold.
constexpr size_t context_bytes(size_t multiprocessors) { return 256 * MiB + multiprocessors * 3 * MiB; }
constexpr size_t host_library_bytes = 1024 * MiB;

// How the back end divides the memory that it is given.
struct Sizes {
  static constexpr size_t ring_tiles = 6;
  static constexpr size_t blas_bytes = 8 * MiB;
  static constexpr size_t table_bytes = 2 * MiB;
  static constexpr size_t usual_rows = 4096;

  size_t total = 0;      // Allocations past this fail.
  size_t page_room = 0;  // KV pages past this go to RAM.
  size_t tile_bytes = 0;
  size_t tile_values = 0;
  size_t page_bytes = 0;
  size_t heads = 0;
  size_t rows = usual_rows;  // The most in a pass.
  size_t staged_pages = 32;

  size_t ring_bytes() const { return ring_tiles * tile_bytes; }
  size_t panel_bytes() const { return tile_values * sizeof(uint16_t); }
  size_t staging_bytes() const { return staged_pages * page_bytes; }
  size_t softmax_bytes() const { return rows * heads * 2 * sizeof(float); }
  size_t slab_bytes() const { return round_up(8 * page_bytes, granule); }

  // What it allocates for itself.
  size_t scratch_bytes() const {
    size_t bytes = 0;
    for (const size_t part :
         {ring_bytes(), panel_bytes(), blas_bytes + granule, staging_bytes(), softmax_bytes(), table_bytes}) {
      bytes += round_up(part, granule);
    }
    return bytes;
  }
};

std::unique_ptr<Backend> make_backend(const Card& card, const Sizes& sizes, Heartbeat& heartbeat);

// Bytes a second, copied from pinned memory, if the system pins any.
double measure_bus(const Card& card, double seconds);

// Bytes a second, read or written on the card.
double measure_memory(const Card& card, double seconds);

// Operations a second that cuBLAS reaches, in the type that weights of this format are multiplied in.
double measure_arithmetic(const Card& card, Format format, double seconds);

}  // namespace noria::cuda
