#pragma once

#include "engine/description.h"
#include "memory/budget.h"

namespace noria {

// Everything that is decided about a model before any weight is read.
struct Blueprint : Description {
  // Throws for a model that Noria does not run, and for a budget below the minimum.
  Blueprint(const std::filesystem::path& folder, const Options& wanted, Weights weights);

  // Where tiles go in a pass of `rows`, while requests hold `held` bytes, of which the card holds
  // `on_card` already, and tiles may take at most `cap` of the host's memory and `most_segments` of the
  // card's.
  Both<Placement> place(size_t held, size_t rows, size_t on_card = 0, size_t cap = SIZE_MAX,
                        size_t most_segments = SIZE_MAX) const;

  // Leaves this much more to the host, or throws and changes nothing.
  void give_up(size_t bytes);

  DeviceChoice device;
  Both<Tiling> tilings;
  Budget budget;
  Plan plan;

 private:
  Plan summarise() const;
};

}  // namespace noria
