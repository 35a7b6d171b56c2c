#pragma once

#include "model/builder.h"

namespace noria {

// Gives the current layer DeepSeek's latent attention, and the model its RoPE if it has none yet.
void add_latent_attention(Builder& builder);

}  // namespace noria
