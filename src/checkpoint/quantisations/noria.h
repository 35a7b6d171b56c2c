#pragma once

#include <string>

#include "formats/format.h"

// Noria's own compressed copies. Every release reads every earlier version.
namespace noria {

constexpr size_t copy_format_version = 1;

// A matrix is stored under this name as U8 [outputs, bytes of a row's blocks], in GGUF's layout.
inline std::string compressed_name(const std::string& name, Format format) {
  return name + "." + std::string(format.name());
}

}  // namespace noria
