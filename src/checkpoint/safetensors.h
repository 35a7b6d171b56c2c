#pragma once

#include "checkpoint/tensors.h"

namespace noria {

void read_safetensors(const std::shared_ptr<const File>& file, Tensors& tensors);

}  // namespace noria
