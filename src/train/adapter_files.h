#pragma once

#include "train/layout.h"
#include "train/optimiser.h"

// The optimiser's tensors on a disk. Its moments are laid out as the weights that they belong to.
namespace noria {

void write_adapter(const std::filesystem::path& folder, const TrainLayout& layout,
                   const Optimiser& optimiser);
void write_moments(const std::filesystem::path& folder, const Optimiser& optimiser);

// Reads what those two wrote. Every tensor's shape is checked before the first is changed.
void read_state(const std::filesystem::path& folder, Optimiser& optimiser,
                const std::function<void()>& before_change);

}  // namespace noria
