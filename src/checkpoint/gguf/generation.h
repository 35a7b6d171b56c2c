#pragma once

#include "checkpoint/gguf/header.h"

namespace noria {

// A GGUF's end tokens and sampling settings, under the keys of a generation_config.json.
Json gguf_generation(const GgufHeader& header);

}  // namespace noria
