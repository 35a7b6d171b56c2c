#include "engine/drafts/model_drafter.h"

#include <algorithm>

#include "base/os.h"

namespace noria {
namespace {

constexpr float usual_agreement = 0.68F;

constexpr double first_touch_bytes_per_s = 1e9;

// The sizes of one family's models differ by some unused ids at the end.
constexpr size_t most_padding = 1024;

// Its memory comes out of the real model's budget, so its own is boundless.
Options options_for(const Options& real) {
  return {.memory = size_t{1} << 50, .threads = real.threads, .device = "cpu"};
}

std::span<const Token> all_but_last(const Job& job) {
  return std::span(job.tokens).first(job.tokens.size() - 1);
}

}  // namespace

ModelDrafter::ModelDrafter(const Blueprint& real, const Costs& costs, Heartbeat& heartbeat)
    : Drafter(usual_agreement),
      real_(real),
      costs_(costs),
      heartbeat_(heartbeat),
      blueprint_(real.options.draft_model, options_for(real.options), Blueprint::Weights::required) {
  const auto [fewer, more] = std::minmax(blueprint_.model.vocabulary, real.model.vocabulary);
  if (more - fewer > std::min(most_padding, more / 8)) {
    fail("the draft model ", real.options.draft_model.string(), " has a vocabulary of ",
         blueprint_.model.vocabulary, " tokens, and the model has one of ", real.model.vocabulary);
  }
}

size_t ModelDrafter::least_bytes() const {
  const Needs& needs = blueprint_.budget.needs();
  return needs.fixed_bytes + pass_rows * needs.row_bytes + host_room(blueprint_.budget.place(SIZE_MAX)) +
         Mapping::huge_page;
}

std::optional<Drafter::Offer> ModelDrafter::offer(const Round& round, const Footprint& footprint) const {
  const size_t copies = KvCache::is_recurrent(blueprint_.budget.needs().kv_layers) ? 2 : 1;
  size_t kv_bytes = 0;
  size_t lacking = 0;
  for (const Round::Member& member : round.members) {
    const Job& job = *member.share->job;
    const size_t slots = job.tokens.size() + round.most_drafts_each;
    if (slots > blueprint_.model.context) return std::nullopt;
    kv_bytes += copies *
                (blueprint_.budget.request_bytes(slots + AttentionShape::page_slots) + slots * sizeof(Token));
    lacking +=
        minus_or_zero(job.tokens.size() - known_.search(all_but_last(job)).reusable(), Budget::row_step);
  }
  Offer offer{
      .bytes = least_bytes() + std::max(kv_bytes, model_ ? model_->pages.bytes() + known_.record_bytes() : 0),
      .step = Work::of(blueprint_, blueprint_.budget.place(SIZE_MAX), round.members.size(), round.context())};
  if (round.members.size() > pass_rows / 2 ||
      offer.bytes > real_.budget.spare_room(footprint.held_bytes + footprint.draft_bytes, footprint.rows)) {
    return std::nullopt;
  }
  if (lacking > 0) offer.start_seconds = costs_.compute_seconds(offer.step, lacking);
  if (model_) return offer;
  // Memory takes about as long to map as to fill, and far longer if no tile has just given it up.
  const size_t bytes = blueprint_.plan.weight_bytes;
  const size_t untouched = std::min(bytes, real_.budget.unwanted_room(footprint.held_bytes, footprint.rows));
  offer.start_seconds += 2 * costs_.read_seconds(static_cast<double>(bytes)) +
                         static_cast<double>(untouched) / first_touch_bytes_per_s;
  return offer;
}

void ModelDrafter::release() {
  sequences_.clear();
  known_.clear();
  model_.reset();
  os::trim_heap();
}

std::vector<KvCache*> ModelDrafter::begin(const Round& round) {
  if (!model_) model_ = std::make_unique<LoadedModel>(blueprint_, heartbeat_);
  model_->fit({.rows = pass_rows});
  sequences_.clear();
  for (const Round::Member& member : round.members)
    known_.search(all_but_last(*member.share->job)).share_with(sequences_.emplace_back(model_->pages));
  known_.clear();

  std::vector<KvCache*> sequences;
  for (const Round::Member& member : round.members) {
    const Job& job = *member.share->job;
    KvCache& sequence = sequences_[sequences.size()];
    // A few tokens can go in the first pass that drafts.
    const size_t few =
        sequence.is_recurrent() ? 1 : std::max<size_t>(Budget::row_step / round.members.size(), 1);
    if (job.tokens.size() - sequence.length() > few) catch_up(sequence, all_but_last(job));
    sequences.push_back(&sequence);
  }
  return sequences;
}

void ModelDrafter::catch_up(KvCache& sequence, std::span<const Token> tokens) {
  while (sequence.length() < tokens.size()) {
    std::vector<Row> rows;
    append_chain(rows, sequence, tokens.first(std::min(tokens.size(), sequence.length() + pass_rows)),
                 blueprint_.model.vocabulary);
    const RowLayout layout(rows);
    model_->decoder.forward(layout, model_->workspace, {});
    layout.commit(rows.size() - 1);
  }
}

void ModelDrafter::end(const Round& round, const Footprint& /*footprint*/, bool wrote) {
  for (size_t i = 0; i < sequences_.size(); ++i) {
    const std::vector<Token>& tokens = round.members[i].share->job->tokens;
    if (wrote && !sequences_[i].is_recurrent()) sequences_[i].commit(tokens.size() - sequences_[i].length());
    known_.keep(tokens, std::move(sequences_[i]));
  }
  sequences_.clear();
}

}  // namespace noria
