#pragma once

#include <deque>

#include "engine/drafts/drafter.h"
#include "engine/prefix_cache.h"

namespace noria {

// Drafts with a small model, which is kept whole in RAM and runs on the CPU.
class ModelDrafter final : public Drafter {
 public:
  // Refuses a model whose vocabulary cannot be the same.
  ModelDrafter(const Blueprint& real, const Costs& costs, Heartbeat& heartbeat);

  // Beside its KV.
  size_t least_bytes() const;

  const char* name() const override { return "model"; }
  std::optional<Offer> offer(const Round& round, const Footprint& footprint) const override;
  void hold(const Footprint& /*footprint*/) override {}
  void release() override;
  std::vector<KvCache*> begin(const Round& round) override;
  void end(const Round& round, const Footprint& footprint, bool wrote) override;
  LoadedModel& model() override { return *model_; }
  Fidelity fidelity() const override { return Fidelity::exact; }

 private:
  static constexpr size_t pass_rows = 64;

  void catch_up(KvCache& sequence, std::span<const Token> tokens);

  const Blueprint& real_;
  const Costs& costs_;
  Heartbeat& heartbeat_;
  Blueprint blueprint_;
  std::unique_ptr<LoadedModel> model_;
  mutable PrefixCache known_;  // The last round's sequences. A search only reorders them.
  std::deque<KvCache> sequences_;
};

}  // namespace noria
