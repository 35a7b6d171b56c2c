#pragma once

#include <filesystem>

#include "checkpoint/catalogue.h"
#include "engine/generation_config.h"
#include "memory/budget.h"
#include "model/architecture.h"
#include "noria/plan.h"

namespace noria {

// Everything that is decided about a model before any weight is read.
struct Blueprint {
  enum class Weights { required, optional };

  // Throws for a model that Noria does not run, and for a budget below the minimum.
  Blueprint(const std::filesystem::path& folder, const Options& wanted, Weights weights);

  // Takes more of the budget for the calling program.
  void grow_host_bytes(size_t bytes);

  Options options;  // With memory and threads filled in.
  Config config;
  Catalogue catalogue;
  Architecture model;
  GenerationConfig generation;
  Tiling tiling;
  Budget budget;
  Plan plan;
};

}  // namespace noria
