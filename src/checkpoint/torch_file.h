#pragma once

#include "checkpoint/tensors.h"

namespace noria {

// Adds the tensors of a file that torch.save wrote: a ZIP archive, or the plain format of before PyTorch 1.6.
void read_torch_file(const std::shared_ptr<const File>& file, Tensors& tensors);

}  // namespace noria
