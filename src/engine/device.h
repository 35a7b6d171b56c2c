#pragma once

#include <optional>
#include <string>

#include "backend/cuda/cuda.h"
#include "memory/device_budget.h"
#include "model/architecture.h"
#include "noria/plan.h"

namespace noria {

// The card that a model runs on, and how its memory is divided.
struct Gpu {
  cuda::Card card;
  cuda::Sizes sizes;
  DeviceBudget budget;
  bool assumed = false;  // There is no such card: it is only planned for.

  // Up to this many rows, the CPU multiplies the tiles that are not on the card.
  size_t cpu_rows = 0;

  size_t least_bytes() const { return round_up(budget.least(), MiB); }
};

struct DeviceChoice {
  std::optional<Gpu> gpu;
  std::string notice;             // Why a card that is present is not used.
  bool driver_is_loaded = false;  // It takes host memory even then.
};

// What the work itself takes on a card.
struct CardWork {
  size_t fixed_bytes = 0;
  size_t row_bytes = 0;
  size_t most_rows = cuda::Sizes::usual_rows;
  bool may_share = true;  // Its products, with the CPU.
};

// The card that a device name such as "cuda:1" asks for, or none for "cpu".
std::optional<int> card_index(const std::string& device);

// `host_has_room` says whether the memory budget can hold CUDA's libraries. If not, "auto" loads none.
DeviceChoice choose_device(const Options& options, const Architecture& model, const Both<Tiling>& tilings,
                           const CardWork& work, bool host_has_room);

std::unique_ptr<Backend> make_backend(const DeviceChoice& choice, unsigned threads, Heartbeat& heartbeat);

}  // namespace noria
