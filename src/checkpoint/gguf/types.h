#pragma once

#include <cstdint>
#include <string>

namespace noria {

// The name of a GGUF tensor type, which is that of its `Format` if Noria reads it.
std::string gguf_type_name(uint32_t type);

}  // namespace noria
