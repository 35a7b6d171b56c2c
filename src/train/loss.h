#pragma once

#include "train/micro_batch.h"
#include "train/tape.h"

namespace noria {

// Takes the residual through the head, and adds each label's cross-entropy to `total`, in order.
//
// With a `weight`, the pass must be a TapedPass, whose way back then starts from that multiple of the
// losses. The head is used once, a tile at a time: the gradient is its rows weighed by their softmax, which
// is summed as attention sums values.
void add_losses(MicroPass& pass, Tape& tape, std::optional<float> weight, double& total);

}  // namespace noria
