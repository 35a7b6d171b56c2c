#include "engine/drafts/speculator.h"

#include <algorithm>

#include "engine/drafts/grower.h"
#include "engine/drafts/model_drafter.h"
#include "engine/drafts/self_drafter.h"

namespace noria {
namespace {

constexpr size_t most_drafts = 255;
constexpr size_t most_drafts_each = 63;
constexpr size_t most_lookup_depth = 31;

// The next pass takes right drafts again, if a recurrent state had to drop them.
constexpr size_t most_recurrent_drafts = 12;

// Rows for drafts may add this share to what a pass reads: with lookups alone, and with a drafter.
constexpr double lookup_room_share = 0.01;
constexpr double drafter_room_share = 0.04;

// The share of all time that may be risked on building drafters.
constexpr double stake = 0.04;

// A second row has been seen to slow a pass by this share, where it was predicted to be free.
constexpr double surprise = 0.25;

// How much faster a drafter must promise to be than what is in use.
constexpr double switching_gain = 1.2;

// A drafter that is in use may lose this many passes' time before it is dropped.
constexpr double grace_passes = 3;

Footprint with_offer(Footprint footprint, const std::optional<Drafter::Offer>& offer) {
  if (offer) footprint.draft_bytes += offer->bytes;
  return footprint;
}

}  // namespace

Speculator::Speculator(LoadedModel& model, const Costs& costs, Heartbeat& heartbeat)
    : model_(model),
      costs_(costs),
      options_(model.blueprint.options),
      logits_(Mapping::reserve(most_drafts * model.blueprint.model.vocabulary * sizeof(float))) {
  const std::array<std::string_view, 5> known{"auto", "none", "lookup", "self", "model"};
  if (std::find(known.begin(), known.end(), options_.draft) == known.end())
    fail("the draft must be auto, none, lookup, self or model, not '", options_.draft, "'");
  if (options_.draft_rows > most_drafts) fail("draft_rows must be at most ", most_drafts);
  if (options_.draft == "auto" || options_.draft == "lookup") lookup_.emplace();
  add_drafters(heartbeat);
}

void Speculator::add_drafters(Heartbeat& heartbeat) {
  const Blueprint& blueprint = model_.blueprint;
  const auto require_room = [&](size_t bytes, const char* what) {
    const size_t least =
        blueprint.plan.minimum_memory_bytes + bytes + 8 * blueprint.budget.needs().request_bytes;
    if (options_.draft != "auto" && blueprint.budget.bytes() < least) {
      fail("a memory budget of ", format_size(blueprint.budget.bytes()), " has no room for ", what,
           "; the least that will do is ", divide_up(least, MiB), "M");
    }
  };
  const bool has_experts = blueprint.plan.expert_bytes > 0;
  if (options_.draft == "self" && has_experts)
    fail("a mixture of experts cannot draft for itself; use the draft lookup, or a small model");
  if (options_.draft == "self" || (options_.draft == "auto" && !has_experts)) {
    auto self = std::make_unique<SelfDrafter>(model_, costs_);
    if (blueprint.plan.read_bytes_per_token > 0)
      require_room(self->most_bytes(), "a 4-bit copy of the weights to draft with");
    drafters_.push_back(std::move(self));
  }
  if (options_.draft == "model" && options_.draft_model.empty()) fail("the draft model is not named");
  if (options_.draft == "model" || (options_.draft == "auto" && !options_.draft_model.empty())) {
    auto small = std::make_unique<ModelDrafter>(blueprint, costs_, heartbeat);
    require_room(small->least_bytes(), "the draft model");
    drafters_.push_back(std::move(small));
  }
}

void Speculator::begin_round(Schedule& schedule) {
  round_ = {.members = {},
            .answers = schedule.shares.size(),
            .vocabulary = model_.blueprint.model.vocabulary,
            .fills_rows = options_.draft_rows > 0,
            .pass_seconds = [this, rows = schedule.rows](size_t drafts) {
              return costs_.pass_seconds(work_, rows + drafts);
            }};
  sequences_ = schedule.shares.size();
  context_ = 0;
  for (Schedule::Share& share : schedule.shares) {
    const Job& job = *share.job;
    context_ += job.cache.length() + share.rows;
    if (options_.draft == "none" || schedule.prompt_rows > 0 || !job.takes_drafts() ||
        share.rows < job.unprocessed())
      continue;
    if (DraftTree tree(job); tree.can_grow(0)) round_.members.push_back({&share, std::move(tree)});
  }
}

void Speculator::limit_round(size_t drafts) {
  const size_t most = KvCache::is_recurrent(model_.pages.layers()) ? most_recurrent_drafts : most_drafts_each;
  round_.most_drafts = drafts;
  round_.most_drafts_each =
      std::min({drafts, most, std::max<size_t>(8, 2 * drafts / std::max<size_t>(round_.members.size(), 1))});
}

Footprint Speculator::footprint_with(const Schedule& schedule, size_t drafts) {
  limit_round(drafts);
  Footprint footprint{schedule.rows + drafts, schedule.held_bytes,
                      drafts * model_.blueprint.budget.needs().request_bytes, schedule.reads_spilled};
  for (size_t i = 0; i < round_.members.size() && drafts > 0; ++i) {
    const auto& [job, rows, marks, none] = *round_.members[i].share;
    footprint.held_bytes += job->cache.growth(rows + round_.most_drafts_each, marks.size() + 1) -
                            job->cache.growth(rows, marks.size());
  }
  return footprint;
}

Work Speculator::work_in(const Footprint& footprint) const {
  return Work::of(model_.blueprint, model_.placement_for(footprint), sequences_, context_);
}

// Takes the most rows that fit and cost little.
Speculator::Option Speculator::option_for(const Schedule& schedule, Drafter* drafter) {
  const Budget& budget = model_.blueprint.budget;
  const double reads = plain_work_.disk_bytes + plain_work_.expert_bytes_for(1);
  const size_t cheap =
      std::max(static_cast<size_t>(reads * (drafter != nullptr ? drafter_room_share : lookup_room_share)),
               budget.unwanted_room(schedule.held_bytes, schedule.rows));
  const size_t spare = budget.spare_room(schedule.held_bytes, schedule.rows);
  const size_t most_rows =
      std::min(options_.pass_rows > 0 ? options_.pass_rows : SIZE_MAX, budget.pass_rows(schedule.held_bytes));
  size_t drafts = round_.fills_rows           ? options_.draft_rows
                  : round_.members.size() > 1 ? most_drafts
                                              : most_drafts_each;
  if (round_.members.empty() || (drafter == nullptr && !lookup_)) drafts = 0;
  for (Option option{drafter, {}, {}};; drafts /= 2) {
    option.drafts = std::min(drafts, minus_or_zero(most_rows, schedule.rows));
    option.footprint = footprint_with(schedule, option.drafts);
    const Footprint& footprint = option.footprint;
    const size_t left = budget.spare_room(footprint.held_bytes + footprint.draft_bytes, footprint.rows);
    // A page of KV is needed a little early, and then for good.
    const size_t taken = minus_or_zero(spare - left, footprint.held_bytes - schedule.held_bytes);
    if (drafts > 0 && (left == 0 || (taken > cheap && drafts > 3 && !round_.fills_rows))) continue;
    if (drafter != nullptr) option.offer = drafter->offer(round_, footprint);
    if (drafter == nullptr || option.offer || drafts <= 3) return option;
  }
}

// The seconds for each token, with the best depth of a chain and of a tree that is three wide.
double Speculator::forecast(const Drafter& drafter, const Work& step, const Work& real, size_t rows) const {
  const size_t members = round_.members.size();
  double best = costs_.pass_seconds(real, rows) / static_cast<double>(round_.answers);
  for (const size_t width : {1, 3}) {
    if (width > 1 && KvCache::is_recurrent(model_.pages.layers())) break;
    const double agreement =
        width == 1 ? drafter.agreement.narrow() : (drafter.agreement.narrow() + drafter.agreement.wide()) / 2;
    const double step_seconds =
        costs_.step_seconds(step, width * members) * drafter.step_correction.at(width * members);
    auto tokens = static_cast<double>(round_.answers);
    auto reach = static_cast<double>(members);
    for (size_t depth = 1;
         depth * width <= round_.most_drafts_each && depth * width * members <= round_.most_drafts; ++depth) {
      tokens += reach *= agreement;
      const double seconds = static_cast<double>(depth) * step_seconds +
                             costs_.pass_seconds(real, rows + depth * width * members);
      best = std::min(best, seconds / tokens);
    }
  }
  return best;
}

Speculator::Option Speculator::choose(const Schedule& schedule) {
  const bool is_named = options_.draft != "auto";
  Option best = option_for(schedule, nullptr);
  if (model_.is_short_of_memory()) return best;
  if (is_named || round_.members.empty()) {
    Drafter* wanted = is_named && !drafters_.empty() ? drafters_.front().get() : drafter_;
    const Option option = wanted != nullptr ? option_for(schedule, wanted) : best;
    return option.offer ? option : best;
  }

  const double plain = costs_.pass_seconds(plain_work_, schedule.rows);
  const double plain_token = plain / static_cast<double>(round_.answers);
  size_t tokens_left = 0;
  for (const Round::Member& member : round_.members)
    tokens_left += member.share->job->most_tokens - member.share->job->tokens.size();
  best.token_seconds = plain_token;
  for (const std::unique_ptr<Drafter>& drafter : drafters_) {
    Option option = option_for(schedule, drafter.get());
    if (!option.offer) continue;
    const Work real = work_in(with_offer(option.footprint, option.offer));
    const bool is_held = drafter.get() == drafter_;
    option.token_seconds =
        forecast(*drafter, option.offer->step, real, schedule.rows) * (is_held ? 1 : switching_gain);
    double start = option.offer->start_seconds;
    if (option.offer->starts_in_pass && start > 0)
      start = costs_.pass_seconds(real, schedule.rows, start) -
              costs_.pass_seconds(is_held ? real : plain_work_, schedule.rows);
    if (option.token_seconds >= best.token_seconds && !round_.fills_rows) continue;
    dearest_start_seconds_ = std::max(dearest_start_seconds_, start);
    const bool pays = start < static_cast<double>(tokens_left) * (plain_token - option.token_seconds);
    if (round_.fills_rows || (pays && start <= credit_seconds_ + (is_held ? grace_passes * plain : 0)))
      best = option;
  }
  return best;
}

Footprint Speculator::reserve(Schedule& schedule) {
  begin_round(schedule);
  plain_work_ = work_in(footprint_with(schedule, 0));
  const Option option = choose(schedule);
  if (drafter_ != nullptr && drafter_ != option.drafter) drafter_->release();
  drafter_ = option.drafter;
  offer_ = option.offer;
  footprint_ = option.footprint;
  limit_round(option.drafts);
  if (drafter_ == nullptr && credit_seconds_ < surprise * costs_.pass_seconds(plain_work_, schedule.rows))
    round_.least_share = surprise / static_cast<double>(schedule.rows);
  logits_.resize(footprint_.draft_bytes);
  if (drafter_ != nullptr) drafter_->hold(footprint_);
  const Footprint whole = with_offer(footprint_, offer_);
  work_ = whole.draft_bytes > 0 ? work_in(whole) : plain_work_;
  return whole;
}

void Speculator::draft() {
  drafting_seconds_ = 0;
  for (Round::Member& member : round_.members) {
    if (lookup_) lookup_->grow(member.tree, member.share->job->tokens, most_lookup_depth);
    member.tree.update_reach();
  }
  if (round_.most_drafts == 0) return;
  if (drafter_ != nullptr && offer_) {
    std::vector<KvCache*> sequences = drafter_->begin(round_);
    if (!sequences.empty()) {
      drafting_seconds_ = Grower(round_, *drafter_, offer_->step, costs_, std::move(sequences)).grow();
      drafter_->end(round_, footprint_, drafting_seconds_ > 0);
    }
  }
  round_.choose(round_.best_choice(drafting_seconds_).drafts);
}

bool Speculator::drop_failed_drafter() {
  if (options_.draft != "auto" || drafter_ == nullptr) return false;
  std::erase_if(drafters_,
                [this](const std::unique_ptr<Drafter>& drafter) { return drafter.get() == drafter_; });
  drafter_ = nullptr;
  offer_.reset();
  return true;
}

void Speculator::learn(const PassStats& pass) {
  for (const Round::Member& member : round_.members) {
    if (lookup_) lookup_->learn(member.tree);
    if (drafter_ != nullptr) drafter_->agreement.learn(member.tree);
  }
  const double plain = costs_.pass_seconds(plain_work_, pass.rows - pass.drafted);
  const double predicted = costs_.pass_seconds(work_, pass.rows);
  const double start = offer_ ? offer_->start_seconds : 0;
  const double seconds = costs_.learns() ? pass.seconds : predicted + drafting_seconds_ + start;
  credit_seconds_ += stake * seconds;
  if (!round_.members.empty() && (drafter_ != nullptr || pass.drafted > 0)) {
    credit_seconds_ +=
        plain * static_cast<double>(pass.tokens) / static_cast<double>(round_.answers) - seconds;
  } else {
    credit_seconds_ -= predicted - plain;
  }
  // Old gains do not pay for endless losses.
  credit_seconds_ =
      std::min(credit_seconds_, std::max(2 * dearest_start_seconds_ + grace_passes * plain, stake * seconds));
  round_.members.clear();
}

}  // namespace noria
