#pragma once

#include "engine/drafts/drafter.h"

namespace noria {

// Drafts with the model itself: its resident weights as they are, a sketch of the others, and its own KV.
class SelfDrafter final : public Drafter {
 public:
  SelfDrafter(LoadedModel& model, const Costs& costs);
  SelfDrafter(const SelfDrafter&) = delete;
  SelfDrafter& operator=(const SelfDrafter&) = delete;
  ~SelfDrafter() override { model_.store.feed(nullptr); }

  // What a sketch of all weights takes.
  size_t most_bytes() const { return sketch_.bytes_from(0); }

  const char* name() const override { return "self"; }
  std::optional<Offer> offer(const Round& round, const Footprint& footprint) const override;
  void hold(const Footprint& footprint) override;
  void release() override { sketch_.cover_from(sketch_.end_rank()); }
  std::vector<KvCache*> begin(const Round& round) override;
  void end(const Round& round, const Footprint& footprint, bool wrote) override;
  LoadedModel& model() override { return model_; }
  Fidelity fidelity() const override { return Fidelity::sketched; }

 private:
  size_t first_rank_needed(const Footprint& footprint, size_t margin) const;
  size_t first_rank_for(const Footprint& footprint) const;
  size_t margin() const;

  LoadedModel& model_;
  const Costs& costs_;
  Sketch sketch_;
};

}  // namespace noria
