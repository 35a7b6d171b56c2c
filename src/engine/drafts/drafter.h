#pragma once

#include "engine/costs.h"
#include "engine/drafts/agreement.h"
#include "engine/drafts/round.h"
#include "engine/loaded_model.h"

namespace noria {

// A cheaper model that foretells the real one, for memory that would otherwise hold weights.
class Drafter {
 public:
  struct Offer {
    size_t bytes = 0;
    Work step;                    // Of one of its passes.
    double start_seconds = 0;     // To build what it lacks for this round.
    bool starts_in_pass = false;  // That overlaps the real pass's reads, and it drafts from the next one on.
  };

  explicit Drafter(float first_guess) : agreement(first_guess) {}
  Drafter(const Drafter&) = delete;
  Drafter& operator=(const Drafter&) = delete;
  virtual ~Drafter() = default;

  virtual const char* name() const = 0;

  // What it would take beside `footprint`. Empty if it does not fit, or is of no use.
  virtual std::optional<Offer> offer(const Round& round, const Footprint& footprint) const = 0;

  // Takes what was offered, once the store has made room.
  virtual void hold(const Footprint& footprint) = 0;
  virtual void release() = 0;

  // Gives each member a sequence that lacks only its last few tokens. Empty if it cannot draft yet.
  virtual std::vector<KvCache*> begin(const Round& round) = 0;

  // Passes have written those last tokens, if `wrote`.
  virtual void end(const Round& round, const Footprint& footprint, bool wrote) = 0;

  virtual LoadedModel& model() = 0;
  virtual Fidelity fidelity() const = 0;

  Agreement agreement;
  Correction step_correction;
};

}  // namespace noria
