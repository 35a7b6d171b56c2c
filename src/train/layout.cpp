#include "train/layout.h"

#include <cmath>

#include "train/optimiser.h"
#include "train/sweeper.h"

namespace noria {
namespace {

constexpr size_t least_ring_tiles = 3;
constexpr size_t ahead_tiles = 6;

// Products of fewer rows than the first waste much. With a layer at hand, more than the second only fall out
// of the caches. Otherwise each micro-batch costs reads, and each expert gets only a share of its rows.
constexpr size_t efficient_rows = 256;
constexpr size_t cached_rows = 768;
constexpr size_t most_rows = cuda::Sizes::usual_rows;

// What the host keeps about each token of a step, and about each row of a micro-batch.
constexpr size_t token_record_bytes = 256;
constexpr size_t row_record_bytes = 2 * KiB;

TrainOptions checked(TrainOptions options) {
  const auto is_amount = [](double value) { return std::isfinite(value) && value >= 0; };
  if (options.rank < 1 || options.rank > Adapter::largest_rank)
    fail("the rank must be from 1 to ", Adapter::largest_rank);
  if (options.max_length < 2 || options.max_length > TrainOptions::largest_length)
    fail("the length of a row must be from 2 to ", TrainOptions::largest_length, " tokens");
  if (!is_amount(options.alpha) || options.alpha == 0) fail("alpha must be above 0");
  if (!is_amount(options.weight_decay) || !is_amount(options.clip))
    fail("weight decay and clipping must be 0 or more");
  return options;
}

size_t least_ring(const Tiling& tiling) {
  return std::min(least_ring_tiles * tiling.largest_room(), tiling.total_room());
}

size_t stage_room(const Architecture& model, const Tiling& tiling, size_t first, size_t end,
                  size_t resident_room = 0) {
  size_t room = 0;
  for (size_t stage = first; stage < end; ++stage)
    room = std::max(room, Stage::of(model, stage).ring_room(tiling, resident_room));
  return room;
}

// Homes come in a mix of sizes that is only about that of a layer's tiles.
size_t layer_of_experts(const Architecture& model, const Tiling& tiling) {
  const auto count =
      static_cast<size_t>(std::count_if(model.layers.begin(), model.layers.end(),
                                        [](const Layer& layer) { return layer.experts.has_value(); }));
  return count == 0 ? 0 : std::min(tiling.total_room() / count * 11 / 10, tiling.total_room());
}

Placement settled(Placement placement, const Tiling& tiling) {
  if (placement.host_room() >= tiling.total_room() && placement.device_segments == 0)
    return {tiling.total_room(), 0};
  placement.resident_room = round_down(placement.resident_room, File::block);
  return placement;
}

}  // namespace

TrainLayout::TrainLayout(const std::filesystem::path& folder, const Options& options,
                         const TrainOptions& wanted, Description::Weights weights)
    : training(checked(wanted)),
      fresh(training),
      described(folder, options, weights, &fresh),
      longest(std::min(training.max_length, described.model.context)),
      tape(described.model, longest, described.options.threads),
      device(choose()),
      tilings(described.tile(device.gpu.has_value())) {
  for (const AdaptedModule& part : described.model.adapted) {
    if (part.module.is_expert)
      fail("the adapter has weights for ", part.module.name(), ", and Noria does not train routed experts");
  }
  const size_t least = least_bytes(tilings, device, device.gpu.has_value());
  if (described.options.memory < round_up(least, MiB)) {
    fail_for_room("a memory budget of ", format_size(described.options.memory),
                  " is too small to train this model on rows of ", longest,
                  " tokens; the least that will do is ", divide_up(least, MiB), "M");
  }
  divide(described.options.memory - least);
  summarise(least);
}

DeviceChoice TrainLayout::choose() const {
  if (!card_index(described.options.device)) return {};
  const Both<Tiling> tiles = described.tile(true);
  const CardWork work{backend_bytes() + longest * backend_row_bytes(), backend_row_bytes(),
                      std::max(longest, most_rows), false};
  const size_t least = least_bytes(tiles, {std::nullopt, "", true}, true);
  return choose_device(described.options, described.model, tiles, work,
                       described.options.memory > least + MiB);
}

// Each buffer may be rounded up, to huge pages or to a card's granules, and so may its rows.
size_t TrainLayout::backend_bytes() const {
  return Workspace::fixed_bytes(described.model) + tape.fixed_bytes(described.model) +
         Sweeper::fixed_bytes(described.model, longest) + Operand::row_unit * backend_row_bytes() +
         (Workspace::buffers + Tape::buffers + Sweeper::buffers) * cuda::granule;
}

size_t TrainLayout::backend_row_bytes() const {
  return Workspace::row_bytes(described.model) + tape.row_bytes(described.model) +
         LayerPages::row_bytes(described.model);
}

// A router's logits are fetched, and their gradients made.
size_t TrainLayout::host_row_bytes() const {
  size_t experts = 0;
  for (const Layer& layer : described.model.layers)
    experts = std::max(experts, layer.experts ? layer.experts->routed.size() : 0);
  return row_record_bytes + 3 * experts * sizeof(float);
}

size_t TrainLayout::least_bytes(const Both<Tiling>& tiles, const DeviceChoice& choice, bool on_card) const {
  const size_t on_backend = Vectors::bytes(described.model) + backend_bytes() + longest * backend_row_bytes();
  return described.program_bytes(tiles, choice) + Optimiser::working_bytes(described.model) +
         2 * Stash::transfer_bytes + training.step_tokens * token_record_bytes + least_ring(tiles.dense) +
         least_ring(tiles.experts) +
         (on_card ? std::max(longest, most_rows) * host_row_bytes()
                  : on_backend + longest * host_row_bytes());
}

size_t TrainLayout::wanted_stash_bytes() const {
  const Architecture& model = described.model;
  return (Optimiser::stashed_floats(model) +
          (model.layers.size() + 1) * training.step_tokens * model.hidden) *
         sizeof(float);
}

// What is past the least budget goes to whatever speeds a step up most.
void TrainLayout::divide(size_t spare) {
  const Architecture& model = described.model;
  auto& [dense, experts] = placement_;
  const auto take = [&](size_t wanted) {
    wanted = std::min(wanted, spare);
    spare -= wanted;
    return wanted;
  };
  const auto take_whole = [&](size_t& room, size_t wanted) {
    if (minus_or_zero(wanted, room) > spare) return false;
    room += take(minus_or_zero(wanted, room));
    return true;
  };
  const auto grow_rows = [&](size_t wanted) {
    if (described.options.pass_rows > 0) wanted = std::min(wanted, described.options.pass_rows);
    const size_t more = minus_or_zero(std::min(wanted, training.step_tokens), rows);
    const size_t each = backend_row_bytes() + host_row_bytes();
    rows += device.gpu ? std::min(more, longest + device.gpu->budget.pass_rows() - rows)
                       : take(std::min(more, spare / each) * each) / each;
  };
  const auto with_ahead = [](const Tiling& tiling, size_t room) {
    return std::min(room + ahead_tiles * tiling.largest_room(), tiling.total_room());
  };

  rows = longest;
  dense.ring_room = least_ring(tilings.dense);
  experts.ring_room = least_ring(tilings.experts);
  grow_rows(efficient_rows);
  experts.ring_room += take(with_ahead(tilings.experts, experts.ring_room) - experts.ring_room);
  const size_t layers = model.layers.size();
  const bool holds = take_whole(
      dense.ring_room, std::min(stage_room(model, tilings.dense, 0, layers), tilings.dense.total_room()));
  dense.ring_room += take(with_ahead(tilings.dense, dense.ring_room) - dense.ring_room);
  take_whole(experts.resident_room, layer_of_experts(model, tilings.experts));
  grow_rows(holds && !device.gpu && model.expert_share() == 0 ? cached_rows : most_rows);
  if (device.gpu) {
    const DeviceBudget& card = device.gpu->budget;
    const Both<size_t> segments = card.split(card.segments(0, 0, rows - longest));
    dense.device_segments = segments.dense;
    experts.device_segments = segments.experts;
  }
  if (holds)
    take_whole(dense.ring_room,
               with_ahead(tilings.dense, stage_room(model, tilings.dense, layers, layers + 1)));
  stash_bytes = round_down(take(round_up(wanted_stash_bytes(), Mapping::huge_page)), Mapping::huge_page);
  for (const auto& [placement, tiling] :
       {std::pair(&dense, &tilings.dense), std::pair(&experts, &tilings.experts)}) {
    const size_t on_card = tiling->tiers(*placement).device;
    placement->resident_room += take(minus_or_zero(tiling->total_room(), on_card + placement->resident_room));
  }
}

Both<Placement> TrainLayout::place(size_t cap) const {
  Both<Placement> placement = placement_;
  size_t excess = minus_or_zero(host_room(placement), cap);
  const auto give_back = [&](size_t& room, size_t least) {
    const size_t given = std::min(excess, room - least);
    room -= given;
    excess -= given;
  };
  give_back(placement.experts.resident_room, 0);
  give_back(placement.dense.resident_room, 0);
  give_back(placement.dense.ring_room, least_ring(tilings.dense));
  return {settled(placement.dense, tilings.dense), settled(placement.experts, tilings.experts)};
}

void TrainLayout::summarise(size_t least) {
  const Architecture& model = described.model;
  const Both<Placement> placement = place();
  const Tiling::Tiers dense = tilings.dense.tiers(placement.dense);
  const Tiling::Tiers experts = tilings.experts.tiers(placement.experts);
  const size_t batches = divide_up(training.step_tokens, rows);
  const bool holds_dense = stage_room(model, tilings.dense, 0, model.layers.size(),
                                      placement.dense.resident_room) <= placement.dense.ring_room;
  const bool holds_experts = experts.disk == 0 || placement.experts.resident_room + File::block >
                                                      layer_of_experts(model, tilings.experts);
  // A cache that cannot hold all experts keeps none of them from one visit of their layer to the next.
  const size_t experts_read = experts.disk > 0 ? experts.disk + experts.resident : 0;
  plan = {
      .context = model.context,
      .vocabulary = model.vocabulary,
      .end_tokens = described.generation.end_tokens(),
      .trained_parameters = model.adapter_parameters(),
      .targets = {},
      .operations_per_token = 3 * model.operations_per_token() - 2 * model.matrix(model.head).parameters(),
      .memory_bytes = described.options.memory,
      .minimum_memory_bytes = round_up(least, MiB),
      .pass_rows = rows,
      .resident_bytes = dense.resident + experts.resident,
      .holds_layers = holds_dense && holds_experts,
      .read_bytes_per_step =
          dense.disk * (holds_dense ? 2 : 3 * batches) + experts_read * (holds_experts ? 2 : 3 * batches),
      .spilled_bytes = minus_or_zero(wanted_stash_bytes(), stash_bytes),
      .notice = device.notice};
  for (const AdaptedModule& part : model.adapted) {
    if (std::find(plan.targets.begin(), plan.targets.end(), part.module.path) == plan.targets.end())
      plan.targets.push_back(part.module.path);
  }
  if (!device.gpu) return;
  plan.device = concat("cuda:", device.gpu->card.index);
  plan.vram_bytes = device.gpu->budget.bytes();
  plan.minimum_vram_bytes = device.gpu->least_bytes();
}

TrainPlan make_train_plan(const std::filesystem::path& folder, const Options& options,
                          const TrainOptions& training) {
  return TrainLayout(folder, options, training, Description::Weights::optional).plan;
}

}  // namespace noria
