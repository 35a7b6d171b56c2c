#include "engine/blueprint.h"

#include <algorithm>
#include <map>

#include "backend/cpu/cpu_backend.h"
#include "backend/shared_backend.h"
#include "base/os.h"
#include "model/decoder.h"
#include "model/family.h"
#include "noria/machine.h"

namespace noria {
namespace {

// The least budget leaves room for a short exchange.
constexpr size_t least_context = 256;

// Noria's own code, its reading threads, small allocations, and what it keeps about each tile and each row.
constexpr size_t library_bytes = 6 * MiB;
constexpr size_t tile_record_bytes = 768;
constexpr size_t row_record_bytes = 2 * KiB;

Options with_defaults(Options options) {
  options.threads = thread_count(options.threads);
  if (options.memory == 0) options.memory = Budget::default_for(os::available_memory());
  return options;
}

Catalogue find_weights(const std::filesystem::path& folder, const Config& config,
                       Blueprint::Weights weights) {
  check_supported(config);
  if (weights == Blueprint::Weights::optional) {
    const auto files = tensor_files(folder);
    const auto exists = [&](const std::string& name) { return std::filesystem::exists(folder / name); };
    if (files.empty() || !std::all_of(files.begin(), files.end(), exists)) return Catalogue::assume(config);
  }
  return Catalogue::open(folder);
}

Needs needs_of(const Architecture& model, const Tiling& tiling, const Options& options,
               const DeviceChoice& device) {
  Needs needs{
      .fixed_bytes = options.host_bytes + library_bytes + options.threads * cpu::thread_bytes +
                     tiling.tiles().size() * tile_record_bytes + Sampler::scratch_bytes(model.vocabulary) +
                     (device.driver_is_loaded ? cuda::host_library_bytes : 0),
      .row_bytes = row_record_bytes,
      .request_bytes = model.vocabulary * sizeof(float),
      .kv_layers = model.kv_layers(),
  };
  if (!device.gpu) {
    needs.fixed_bytes += Decoder::vector_bytes(model) + Workspace::fixed_bytes(model);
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
  return options.context > 0 ? model.context : std::min(model.context, least_context);
}

DeviceChoice choose_device(const Architecture& model, const Options& options) {
  // A CPU's workspace is larger than all that the host keeps for a card, apart from the shared rows.
  const Tiling tiling(model.matrices, Tiling::gpu_tile_bytes);
  const Budget budget(options.memory, needs_of(model, tiling, options, {std::nullopt, "", true}), tiling);
  const size_t least = budget.least_for(needed_context(model, options)) +
                       most_shared_rows * Workspace::row_bytes(model) + 32 * MiB;
  return choose_device(options, model, tiling, options.memory >= least);
}

std::string main_format(const Architecture& model) {
  std::map<std::string_view, size_t> bytes;
  for (const Weight& matrix : model.matrices) bytes[matrix.format.name()] += matrix.bytes();
  const auto fewer = [](const auto& a, const auto& b) { return a.second < b.second; };
  return std::string(std::max_element(bytes.begin(), bytes.end(), fewer)->first);
}

}  // namespace

Blueprint::Blueprint(const std::filesystem::path& folder, const Options& wanted, Weights weights)
    : options(with_defaults(wanted)),
      config(Config::read(folder / "config.json")),
      catalogue(find_weights(folder, config, weights)),
      model(describe(config, catalogue, options.context)),
      generation(folder, config),
      device(choose_device(model, options)),
      tiling(model.matrices, device.gpu ? Tiling::gpu_tile_bytes : Tiling::cpu_tile_bytes),
      budget(options.memory, needs_of(model, tiling, options, device), tiling),
      plan(summarise()) {}

Placement Blueprint::place(size_t held, size_t rows, size_t on_card, size_t cap) const {
  Placement placement = budget.place(std::min(budget.tile_room(held, rows), cap));
  if (device.gpu) placement.device_segments = device.gpu->budget.segments(held, on_card, rows);
  return placement;
}

Plan Blueprint::summarise() const {
  const size_t context = needed_context(model, options);
  const size_t least = round_up(budget.least_for(context), MiB);
  if (budget.bytes() < least) {
    fail("a memory budget of ", format_size(budget.bytes()), " is too small for this model",
         options.context > 0 ? concat(" with a context of ", model.context, " tokens") : "",
         "; the least that will do is ", least / MiB, "M");
  }
  const size_t held = budget.request_bytes(1);
  const size_t workspace = Budget::row_step * budget.needs().row_bytes;
  const Placement placement = place(held, Budget::row_step);
  const Tiling::Tiers tiers = tiling.tiers(placement);
  const size_t all_resident = budget.needs().fixed_bytes + workspace + budget.place(SIZE_MAX).host_room() +
                              budget.request_bytes(context);
  const size_t pass_rows = budget.pass_rows(held);
  size_t operations = 0;
  for (const Weight& matrix : model.matrices) operations += 2 * matrix.parameters();
  Plan summary{
      .family = model.family,
      .format = main_format(model),
      .layers = model.layers.size(),
      .vocabulary = model.vocabulary,
      .parameters = model.parameters(),
      .weight_bytes = model.weight_bytes(),
      .operations_per_token = operations,
      .memory_bytes = budget.bytes(),
      .minimum_memory_bytes = least,
      .all_resident_memory_bytes = round_up(all_resident, MiB),
      .threads = options.threads,
      .context = std::min(model.context, budget.most_tokens()),
      .model_context = model.context,
      .pass_rows = options.pass_rows > 0 ? std::min(options.pass_rows, pass_rows) : pass_rows,
      .resident_bytes = tiers.resident,
      .read_bytes_per_token = tiers.disk,
      .ring_bytes = placement.ring_room,
      .workspace_bytes = workspace,
      .overhead_bytes = budget.needs().fixed_bytes,
      .kv_bytes_per_token = KvCache::bytes(budget.needs().kv_layers, 1) / AttentionShape::page_slots,
      .card = {},
      .notice = device.notice,
  };
  if (const auto& gpu = device.gpu) {
    summary.device = concat("cuda:", gpu->card.index);
    summary.card = gpu->card.name;
    summary.card_is_assumed = gpu->assumed;
    summary.vram_bytes = gpu->budget.bytes();
    summary.minimum_vram_bytes = gpu->least_bytes();
    summary.vram_resident_bytes = tiers.device;
    summary.vram_kv_bytes = gpu->budget.page_room();
    summary.bus_bytes_per_token = gpu->cpu_rows > 0 ? 0 : tiers.resident + tiers.disk;
    summary.cpu_rows = gpu->cpu_rows;
  }
  return summary;
}

Plan make_plan(const std::filesystem::path& folder, const Options& options) {
  return Blueprint(folder, options, Blueprint::Weights::optional).plan;
}

size_t vocabulary_size(const std::filesystem::path& folder) {
  const Config config = Config::read(folder / "config.json");
  Catalogue catalogue = Catalogue::assume(config);
  return describe(config, catalogue, 0).vocabulary;
}

std::vector<std::string> weight_files(const std::filesystem::path& folder) { return tensor_files(folder); }

}  // namespace noria
