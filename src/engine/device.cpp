#include "engine/device.h"

#include <charconv>
#include <map>
#include <mutex>

#include "backend/cpu/cpu_backend.h"
#include "backend/shared_backend.h"
#include "model/vectors.h"
#include "noria/machine.h"

namespace noria {
namespace {

// A middling card, for planning without one.
constexpr size_t assumed_multiprocessors = 48;

Gpu divide(const cuda::Card& card, size_t bytes, size_t host_bytes, const Architecture& model,
           const Both<Tiling>& tilings, const CardWork& work) {
  cuda::Sizes sizes{.rows = work.most_rows};
  for (const Tiling* tiling : {&tilings.dense, &tilings.experts}) {
    sizes.tile_bytes = std::max(sizes.tile_bytes, tiling->largest_room());
    for (const Tiling::Entry& tile : tiling->tiles())
      sizes.tile_values = std::max(sizes.tile_values, tile.part.parameters());
  }
  size_t smallest_page = SIZE_MAX;
  for (const KvShape& layer : model.kv_layers()) {
    const size_t page = std::visit([](const auto& shape) { return shape.page_bytes(); }, layer);
    sizes.page_bytes = std::max(sizes.page_bytes, page);
    smallest_page = std::min(smallest_page, page);
    if (const auto* shape = std::get_if<AttentionShape>(&layer))
      sizes.heads = std::max(sizes.heads, shape->heads);
  }
  const double page_slack = static_cast<double>(sizes.page_bytes) / static_cast<double>(smallest_page);
  sizes.page_bytes = round_up(sizes.page_bytes, 256);
  // The card keeps page tables for whatever is pinned: 8 bytes for 4 KiB.
  const size_t context =
      cuda::context_bytes(card.multiprocessors) +
      std::min(host_bytes, tilings.dense.total_room() + tilings.experts.total_room()) / 512;
  const size_t fixed = context + sizes.scratch_bytes() + shared_result_bytes +
                       round_up(Vectors::bytes(model), cuda::granule) + work.fixed_bytes;
  const DeviceBudget budget(bytes, fixed, work.row_bytes, sizes.slab_bytes(), page_slack, tilings);
  sizes.total = minus_or_zero(bytes, context);
  sizes.page_room = budget.page_room();
  return {card, sizes, budget};
}

// Measured once for each process, so that its plans agree.
size_t measure_cpu_rows(const cuda::Card& card, Format format, unsigned threads) {
  constexpr double seconds = 0.03;
  constexpr size_t probe_bytes = 256 * MiB;  // The allowance for CUDA's libraries is still mostly unused.
  static std::mutex mutex;
  static std::map<std::string, size_t> known;
  const std::lock_guard lock(mutex);
  const std::string key = concat(card.index, format.name(), threads);
  if (known.contains(key)) return known[key];
  const double bus = cuda::measure_bus(card, seconds);
  return known[key] =
             rows_faster_on_cpu(bus, measure_memory(probe_bytes, threads, seconds),
                                measure_arithmetic(std::string(format.name()), threads, seconds), format);
}

}  // namespace

std::optional<int> card_index(const std::string& device) {
  if (device == "cpu") return std::nullopt;
  if (device == "auto" || device == "cuda") return 0;
  constexpr std::string_view prefix = "cuda:";
  int index = -1;
  if (device.starts_with(prefix)) {
    const char* end = device.data() + device.size();
    if (std::from_chars(device.data() + prefix.size(), end, index).ptr != end) index = -1;
  }
  if (index < 0) fail("the device must be auto, cpu, cuda or cuda:N, not '", device, "'");
  return index;
}

DeviceChoice choose_device(const Options& options, const Architecture& model, const Both<Tiling>& tilings,
                           const CardWork& work, bool host_has_room) {
  const bool automatic = options.device == "auto";
  const auto index = card_index(options.device);
  if (!index || (automatic && !host_has_room)) return {};

  const cuda::Search search = cuda::find_card(*index);
  if (!search.card && automatic) return {std::nullopt, search.present ? search.problem : "", search.present};
  const bool assumed = !search.card && options.assume_card && options.vram > 0;
  if (!search.card && !assumed) {
    fail("cannot use the device ", options.device, ": ", search.problem,
         options.assume_card ? "; give --vram to plan for a card that is not here" : "");
  }

  const cuda::Card card = search.card.value_or(
      cuda::Card{.index = *index, .name = "an assumed card", .multiprocessors = assumed_multiprocessors});
  const size_t free = DeviceBudget::default_for(card.free_bytes);
  const bool given = options.vram > 0 && (options.assume_card || options.vram <= free);
  Gpu gpu = divide(card, given ? options.vram : free, options.memory, model, tilings, work);
  gpu.assumed = assumed;
  if (gpu.budget.bytes() < gpu.least_bytes()) {
    const std::string problem =
        concat(given ? "a VRAM budget of " : card.name + " has room for ", format_size(gpu.budget.bytes()),
               given ? " is" : ", which is", " too small for this model; the least that will do is ",
               gpu.least_bytes() / MiB, "M");
    if (given || !automatic) fail(problem);
    return {std::nullopt, problem, true};
  }
  if (automatic && work.may_share)
    gpu.cpu_rows = measure_cpu_rows(card, model.main_format(), options.threads);
  return {gpu, "", true};
}

std::unique_ptr<Backend> make_backend(const DeviceChoice& choice, unsigned threads, Heartbeat& heartbeat) {
  const auto make_cpu = [&] { return cpu::make_backend(cpu::choose_kernels(), threads, heartbeat); };
  if (!choice.gpu) return make_cpu();
  if (choice.gpu->assumed) fail("a card that is only assumed can be planned for, but cannot run a model");
  auto card = cuda::make_backend(choice.gpu->card, choice.gpu->sizes, heartbeat);
  if (choice.gpu->cpu_rows == 0) return card;
  return share_products(std::move(card), make_cpu(), choice.gpu->cpu_rows);
}

}  // namespace noria
