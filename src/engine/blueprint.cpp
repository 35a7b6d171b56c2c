#include "engine/blueprint.h"

#include <algorithm>

#include "backend/shared_backend.h"
#include "engine/scorer.h"
#include "memory/kv_cache.h"
#include "model/vectors.h"
#include "model/workspace.h"

namespace noria {
namespace {

// Unless a longer context is asked for, the least budget has room to list the spilled pages of this one.
constexpr size_t spilled_context = 128 * KiB;

// What is kept about each row.
constexpr size_t row_record_bytes = 2 * KiB;

Needs needs_of(const Description& described, const Both<Tiling>& tilings, const DeviceChoice& device) {
  const Architecture& model = described.model;
  Needs needs{
      .fixed_bytes = described.program_bytes(tilings, device) + Sampler::scratch_bytes(model.vocabulary),
      .row_bytes = row_record_bytes + sizeof(Scorer::Row),
      .request_bytes = model.vocabulary * sizeof(float),
      .kv_layers = model.kv_layers(),
  };
  if (!device.gpu) {
    needs.fixed_bytes += Vectors::bytes(model) + Workspace::fixed_bytes(model);
    needs.row_bytes += Workspace::row_bytes(model);
    return needs;
  }
  // The host sees only logits, and the rows of products that it shares.
  needs.fixed_bytes += Workspace::most_logits(model.vocabulary, 0) * sizeof(float) + shared_result_bytes +
                       most_shared_rows * Workspace::row_bytes(model);
  needs.row_bytes += Tiling::most_rows * sizeof(float);
  needs.device_rows = device.gpu->budget.pass_rows();
  needs.device_tile_room = device.gpu->budget.lasting_tile_room();
  return needs;
}

size_t needed_context(const Architecture& model, const Options& options) {
  return options.context > 0 ? model.context : std::min(model.context, Budget::least_context);
}

size_t least_budget(const Budget& budget, const Architecture& model, const Options& options) {
  return std::max(
      budget.least_in_memory(std::min(model.context, Budget::least_context)),
      budget.least_for(options.context > 0 ? model.context : std::min(model.context, spilled_context)));
}

DeviceChoice choose_device(const Description& described) {
  const Architecture& model = described.model;
  const Options& options = described.options;
  if (!card_index(options.device)) return {};
  // A CPU's workspace is larger than all that the host keeps for a card, apart from the shared rows.
  const Both<Tiling> tilings = described.tile(true);
  const Budget budget(options.memory, needs_of(described, tilings, {std::nullopt, "", true}), tilings);
  const size_t least =
      least_budget(budget, model, options) + most_shared_rows * Workspace::row_bytes(model) + 32 * MiB;
  const CardWork work{Workspace::fixed_bytes(model) + Workspace::buffers * cuda::granule,
                      Workspace::row_bytes(model)};
  return choose_device(options, model, tilings, work, options.memory >= least);
}

size_t attention_bytes_per_token(const std::vector<KvShape>& layers) {
  constexpr size_t slots = AttentionShape::page_slots;
  return (KvCache::bytes(layers, 2 * slots, 2 * slots) - KvCache::bytes(layers, slots, slots)) / slots;
}

}  // namespace

Blueprint::Blueprint(const std::filesystem::path& folder, const Options& wanted, Weights weights)
    : Description(folder, wanted, weights),
      device(choose_device(*this)),
      tilings(tile(device.gpu.has_value())),
      budget(options.memory, needs_of(*this, tilings, device), tilings),
      plan(summarise()) {}

Both<Placement> Blueprint::place(size_t held, size_t rows, size_t on_card, size_t cap,
                                 size_t most_segments) const {
  Both<Placement> placement = budget.place(std::min(budget.tile_room(held, rows), cap));
  if (!device.gpu) return placement;
  const DeviceBudget& card = device.gpu->budget;
  const Both<size_t> segments = card.split(std::min(card.segments(held, on_card, rows), most_segments));
  placement.dense.device_segments = segments.dense;
  placement.experts.device_segments = segments.experts;
  return placement;
}

void Blueprint::give_up(size_t bytes) {
  const Budget before = budget;
  try {
    budget.give_up(bytes);
    plan = summarise();
  } catch (const Error&) {
    budget = before;
    throw;
  }
}

Plan Blueprint::summarise() const {
  const size_t context = needed_context(model, options);
  const size_t least = round_up(least_budget(budget, model, options), MiB);
  if (budget.bytes() < least) {
    fail_for_room("a memory budget of ", format_size(budget.bytes()), " is too small for this model",
                  options.context > 0 ? concat(" with a context of ", model.context, " tokens") : "",
                  "; the least that will do is ", least / MiB, "M");
  }
  const size_t held = budget.request_bytes(1);
  const size_t workspace = Budget::row_step * budget.needs().row_bytes;
  const Both<Placement> placement = place(held, Budget::row_step);
  const Tiling::Tiers dense = tilings.dense.tiers(placement.dense);
  const Tiling::Tiers experts = tilings.experts.tiers(placement.experts);
  // What a token takes of the experts, if all are chosen equally often.
  const auto share_of = [&](size_t amount) {
    return static_cast<size_t>(model.expert_share() * static_cast<double>(amount));
  };
  const size_t all_resident = budget.needs().fixed_bytes + workspace + host_room(budget.place(SIZE_MAX)) +
                              budget.request_bytes(context);
  const size_t pass_rows = budget.pass_rows(held);
  Plan summary{
      .family = model.family,
      .format = std::string(model.main_format().name()),
      .layers = model.layers.size(),
      .vocabulary = model.vocabulary,
      .parameters = model.parameters(),
      .weight_bytes = model.weight_bytes(),
      .operations_per_token = model.operations_per_token(),
      .memory_bytes = budget.bytes(),
      .minimum_memory_bytes = least,
      .all_resident_memory_bytes = round_up(all_resident, MiB),
      .threads = options.threads,
      .context = std::min(model.context, budget.most_tokens()),
      .model_context = model.context,
      .kv_context = std::min(model.context, budget.tokens_in_memory()),
      .forgets = KvCache::forgets(budget.needs().kv_layers),
      .pass_rows = options.pass_rows > 0 ? std::min(options.pass_rows, pass_rows) : pass_rows,
      .resident_bytes = dense.resident + experts.resident,
      .read_bytes_per_token = dense.disk + share_of(experts.disk),
      .ring_bytes = placement.dense.ring_room + placement.experts.ring_room,
      .workspace_bytes = workspace,
      .overhead_bytes = budget.needs().fixed_bytes,
      .adapter_bytes = model.adapter_parameters() * sizeof(float),
      .kv_bytes_per_token = attention_bytes_per_token(budget.needs().kv_layers),
      .expert_share = model.expert_share(),
      .expert_bytes = experts.device + experts.resident + experts.disk,
      .expert_cache_bytes = experts.resident,
      .card = {},
      .notice = device.notice,
  };
  if (const auto& gpu = device.gpu) {
    summary.device = concat("cuda:", gpu->card.index);
    summary.card = gpu->card.name;
    summary.card_is_assumed = gpu->assumed;
    summary.vram_bytes = gpu->budget.bytes();
    summary.minimum_vram_bytes = gpu->least_bytes();
    summary.vram_resident_bytes = dense.device + experts.device;
    summary.vram_expert_bytes = experts.device;
    summary.vram_kv_bytes = gpu->budget.page_room();
    summary.bus_bytes_per_token =
        gpu->cpu_rows > 0 ? 0 : dense.resident + dense.disk + share_of(experts.resident + experts.disk);
    summary.cpu_rows = gpu->cpu_rows;
  }
  return summary;
}

Plan make_plan(const std::filesystem::path& folder, const Options& options) {
  return Blueprint(folder, options, Blueprint::Weights::optional).plan;
}

}  // namespace noria
