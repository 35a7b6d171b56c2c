#pragma once

#include "checkpoint/catalogue.h"
#include "model/architecture.h"

namespace noria {

// Refuses a config that no family runs. It looks at no weights.
void check_supported(const Config& config);

// Maps a checkpoint onto the decoder's parts. A `context` of 0 means the model's usual one.
Architecture describe(const Config& config, Catalogue& catalogue, size_t context);

}  // namespace noria
