#pragma once

#include "engine/drafts/drafter.h"
#include "engine/drafts/lookup.h"

namespace noria {

// Fills a pass's free rows with drafts: chooses their source, and sets memory aside for them.
//
// No one knows how long an answer will be. So it keeps an account of the time that drafts have saved, to
// which a small share of all time is added, and builds a drafter only when that covers the cost.
class Speculator {
 public:
  // Refuses a source that was asked for by name and cannot work.
  Speculator(LoadedModel& model, const Costs& costs, Heartbeat& heartbeat);

  // Each pass calls these in turn. The model is fitted to the footprint before `draft`.
  Footprint reserve(Schedule& schedule);
  void draft();
  void learn(const PassStats& pass);

  // Goes on without the drafter, unless it was asked for by name.
  bool drop_failed_drafter();

  // These are of the current pass.
  std::span<float> logits() const {
    return {reinterpret_cast<float*>(logits_.data()), logits_.size() / sizeof(float)};
  }
  const Work& work() const { return work_; }
  bool built_a_draft() const { return offer_ && offer_->starts_in_pass && offer_->start_seconds > 0; }
  const char* source() const { return drafter_ != nullptr ? drafter_->name() : lookup_ ? "lookup" : "none"; }

 private:
  struct Option {
    Drafter* drafter = nullptr;
    std::optional<Drafter::Offer> offer;
    Footprint footprint;  // Without the offer.
    size_t drafts = 0;
    double token_seconds = 0;
  };

  void add_drafters(Heartbeat& heartbeat);
  void begin_round(Schedule& schedule);
  void limit_round(size_t drafts);
  Footprint footprint_with(const Schedule& schedule, size_t drafts);
  Option option_for(const Schedule& schedule, Drafter* drafter);
  Option choose(const Schedule& schedule);
  double forecast(const Drafter& drafter, const Work& step, const Work& real, size_t rows) const;
  Work work_in(const Footprint& footprint) const;

  LoadedModel& model_;
  const Costs& costs_;
  const Options& options_;
  std::optional<Lookup> lookup_;
  std::vector<std::unique_ptr<Drafter>> drafters_;

  Drafter* drafter_ = nullptr;  // The one that holds memory.
  std::optional<Drafter::Offer> offer_;
  Footprint footprint_;
  Mapping logits_;

  Round round_;
  size_t context_ = 0;
  size_t sequences_ = 0;
  Work work_;
  Work plain_work_;  // With no memory set aside.
  double drafting_seconds_ = 0;
  double credit_seconds_ = 0;
  double dearest_start_seconds_ = 0;
};

}  // namespace noria
