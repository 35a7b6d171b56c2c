#include "engine/description.h"

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "base/os.h"
#include "noria/machine.h"

namespace noria {
namespace {

// Noria's own code, its reading threads and small allocations, and what it keeps about each tile and each
// module of an adapter.
constexpr size_t library_bytes = 6 * MiB;
constexpr size_t tile_record_bytes = 1280;
constexpr size_t module_record_bytes = 2 * KiB;

Options with_defaults(Options options) {
  options.threads = thread_count(options.threads);
  if (options.memory == 0) options.memory = Budget::default_for(os::available_memory());
  return options;
}

Catalogue find_weights(const std::filesystem::path& folder, const Config& config,
                       Description::Weights weights) {
  Catalogue catalogue(config);
  if (weights == Description::Weights::optional) {
    const auto files = tensor_files(folder);
    const auto exists = [&](const std::string& name) { return std::filesystem::exists(folder / name); };
    if (files.empty() || !std::all_of(files.begin(), files.end(), exists)) return catalogue;
  }
  catalogue.stock = Stock(folder);
  return catalogue;
}

std::optional<GgufCheckpoint> open_gguf(const std::filesystem::path& path, const std::string& declared_family,
                                        Description::Weights weights) {
  auto gguf = GgufCheckpoint::open(path, weights == Description::Weights::required);
  if (gguf && !declared_family.empty())
    fail(gguf->file.string(), " is a GGUF, which names its own architecture; leave out the family");
  return gguf;
}

}  // namespace

Description::Description(const std::filesystem::path& folder, const Options& wanted, Weights weights,
                         Adapter* fresh)
    : Description(folder, wanted, weights, fresh, open_gguf(folder, wanted.family, weights)) {}

Description::Description(const std::filesystem::path& folder, const Options& wanted, Weights weights,
                         Adapter* fresh, std::optional<GgufCheckpoint> gguf)
    : options(with_defaults(wanted)),
      config(gguf ? gguf->config : read_model_config(folder)),
      family(config, options.family),
      catalogue(gguf ? Catalogue::of_gguf(config, std::move(gguf->stock))
                     : find_weights(folder, family.config(), weights)),
      adapter(options.adapter.empty() ? nullptr : std::make_unique<PeftAdapter>(options.adapter)),
      model(family.describe(catalogue, options.context, adapter ? adapter.get() : fresh)),
      generation(gguf ? gguf->file : folder, config) {}

Both<Tiling> Description::tile(bool for_card) const {
  const size_t bytes = for_card ? Tiling::gpu_tile_bytes : Tiling::cpu_tile_bytes;
  return {Tiling(model.matrices.dense, bytes), Tiling(model.matrices.experts, bytes, true)};
}

size_t Description::program_bytes(const Both<Tiling>& tilings, const DeviceChoice& device) const {
  return options.host_bytes + library_bytes + options.threads * cpu::thread_bytes +
         (tilings.dense.tiles().size() + tilings.experts.tiles().size()) * tile_record_bytes +
         model.adapted.size() * module_record_bytes + (adapter ? adapter->working_bytes() : 0) +
         (device.driver_is_loaded ? cuda::host_library_bytes : 0);
}

std::vector<float> final_norm_of(const std::filesystem::path& folder, const std::string& family) {
  const Architecture model = Description(folder, {.family = family}, Description::Weights::required).model;
  return model.final_norm.scale ? model.vectors[*model.final_norm.scale].read() : std::vector<float>();
}

size_t vocabulary_size(const std::filesystem::path& folder, const std::string& declared_family) {
  if (const auto gguf = open_gguf(folder, declared_family, Description::Weights::optional))
    return gguf->config.count("vocab_size");
  const Family family(read_model_config(folder), declared_family);
  Catalogue catalogue(family.config());
  return family.describe(catalogue, 0).vocabulary;
}

std::vector<std::string> weight_files(const std::filesystem::path& folder) {
  const auto gguf =
      std::filesystem::is_regular_file(folder) ? GgufCheckpoint::open(folder, false) : std::nullopt;
  return gguf ? gguf->whole_files : tensor_files(folder);
}

}  // namespace noria
