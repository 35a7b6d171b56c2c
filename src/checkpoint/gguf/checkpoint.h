#pragma once

#include "checkpoint/config.h"
#include "checkpoint/stock.h"

namespace noria {

// A GGUF model, with its settings as a config.json would give them.
struct GgufCheckpoint {
  // Empty if `path` is some other kind of checkpoint. The headers will do unless it `needs_weights`.
  static std::optional<GgufCheckpoint> open(const std::filesystem::path& path, bool needs_weights);

  std::filesystem::path file;
  Config config;
  Stock stock;
  std::vector<std::string> whole_files;  // Those that are not cut short.
};

}  // namespace noria
