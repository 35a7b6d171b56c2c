#pragma once

#include <filesystem>

#include "checkpoint/catalogue.h"
#include "checkpoint/gguf/checkpoint.h"
#include "engine/device.h"
#include "engine/generation_config.h"
#include "model/family.h"
#include "model/peft_adapter.h"

namespace noria {

// What a checkpoint's headers say, whatever the model will be used for.
struct Description {
  enum class Weights { required, optional };

  // Throws for a model that Noria does not run. `fresh` serves unless the options name an adapter.
  Description(const std::filesystem::path& folder, const Options& wanted, Weights weights,
              Adapter* fresh = nullptr);

  Both<Tiling> tile(bool for_card) const;

  // The host memory that the program, its threads and its records of tiles take.
  size_t program_bytes(const Both<Tiling>& tilings, const DeviceChoice& device) const;

  Options options;  // With memory and threads filled in.
  Config config;
  Family family;
  Catalogue catalogue;
  std::unique_ptr<PeftAdapter> adapter;
  Architecture model;
  GenerationConfig generation;

 private:
  Description(const std::filesystem::path& folder, const Options& wanted, Weights weights, Adapter* fresh,
              std::optional<GgufCheckpoint> gguf);
};

}  // namespace noria
