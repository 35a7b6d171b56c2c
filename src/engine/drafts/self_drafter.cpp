#include "engine/drafts/self_drafter.h"

#include <algorithm>

namespace noria {
namespace {

constexpr float usual_agreement = 0.88F;

// Sketching a tile takes about as long as multiplying it with one row this many times.
constexpr double sketching_cost = 4;

}  // namespace

SelfDrafter::SelfDrafter(LoadedModel& model, const Costs& costs)
    : Drafter(usual_agreement),
      model_(model),
      costs_(costs),
      sketch_(model.blueprint.tilings.dense, model.blueprint.budget.needs().device_tile_room.dense) {
  model_.store.feed(&sketch_);
}

// Growing KV takes tiles' homes just before a round. Those are sketched a pass earlier.
size_t SelfDrafter::margin() const {
  return 2 * (model_.blueprint.budget.request_bytes(AttentionShape::page_slots) +
              model_.blueprint.tilings.dense.largest_room());
}

size_t SelfDrafter::first_rank_needed(const Footprint& footprint, size_t margin) const {
  const Blueprint& blueprint = model_.blueprint;
  const size_t room = blueprint.budget.tile_room(footprint.held_bytes + footprint.draft_bytes + margin,
                                                 round_up(footprint.rows, Budget::row_step));
  size_t low = 0;
  for (size_t high = sketch_.end_rank(); low < high;) {
    const size_t rank = high - (high - low) / 2;
    const Placement placement = blueprint.budget.place(minus_or_zero(room, sketch_.bytes_from(rank))).dense;
    if (Tiling::is_resident(blueprint.tilings.dense.by_home(rank - 1), placement.resident_room)) {
      low = rank;
    } else {
      high = rank - 1;
    }
  }
  return low;
}

size_t SelfDrafter::first_rank_for(const Footprint& footprint) const {
  if (first_rank_needed(footprint, 0) == sketch_.end_rank()) return sketch_.end_rank();
  const bool is_enough = sketch_.first_rank() <= first_rank_needed(footprint, margin());
  return is_enough ? sketch_.first_rank() : first_rank_needed(footprint, 2 * margin());
}

std::optional<Drafter::Offer> SelfDrafter::offer(const Round& round, const Footprint& footprint) const {
  const Blueprint& blueprint = model_.blueprint;
  const size_t first_rank = first_rank_for(footprint);
  Offer offer{.bytes = sketch_.bytes_from(first_rank), .step = {}, .starts_in_pass = true};
  // A recurrent state goes on in a copy.
  if (KvCache::is_recurrent(model_.pages.layers()))
    offer.bytes += round.members.size() * blueprint.budget.request_bytes(2 * AttentionShape::page_slots);
  if (first_rank == sketch_.end_rank() ||
      offer.bytes > blueprint.budget.spare_room(footprint.held_bytes + footprint.draft_bytes, footprint.rows))
    return std::nullopt;

  const Tiling& tiling = blueprint.tilings.dense;
  const auto home_of = [&](size_t rank) {
    return rank < tiling.tiles().size() ? tiling.by_home(rank).home : tiling.total_room();
  };
  offer.step = Work::of(blueprint, model_.placement_for(footprint), round.members.size(), round.context());
  offer.step.host_bytes -= static_cast<double>(
      minus_or_zero(home_of(sketch_.end_rank()) - home_of(first_rank), sketch_.bytes_from(first_rank)));
  offer.step.operand = {};
  const Work lacking{
      .host_bytes = static_cast<double>(minus_or_zero(home_of(sketch_.first_rank()), home_of(first_rank)))};
  if (lacking.host_bytes > 0) offer.start_seconds = sketching_cost * costs_.compute_seconds(lacking, 1);
  return offer;
}

void SelfDrafter::hold(const Footprint& footprint) { sketch_.cover_from(first_rank_for(footprint)); }

std::vector<KvCache*> SelfDrafter::begin(const Round& round) {
  const auto tiles = model_.blueprint.tilings.dense.tiles();
  const auto is_there = [&](const Tiling::Entry& tile) {
    return model_.store.find_for_draft(tile).has_value();
  };
  if (!std::all_of(tiles.begin(), tiles.end(), is_there)) return {};
  std::vector<KvCache*> sequences;
  for (const Round::Member& member : round.members) {
    member.share->job->took_shortcut = true;
    sequences.push_back(&member.share->job->cache);
  }
  return sequences;
}

// Room that it has ceased to need goes back to tiles. They are read in the pass after the next.
void SelfDrafter::end(const Round& /*round*/, const Footprint& footprint, bool /*wrote*/) {
  const size_t rank = first_rank_needed(footprint, 2 * margin());
  if (rank > sketch_.first_rank() &&
      sketch_.bytes_from(rank) < sketch_.bytes_from(sketch_.first_rank()) / 8 * 7)
    sketch_.cover_from(rank);
}

}  // namespace noria
