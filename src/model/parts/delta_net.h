#pragma once

#include "model/builder.h"

namespace noria {

// Gives the current layer a Gated DeltaNet. `grouped` projections hold all parts of each key head together.
void add_delta_net(Builder& builder, bool grouped);

}  // namespace noria
