#pragma once

#include <nanobind/nanobind.h>

namespace noria {

void bind_gguf(nanobind::module_& module);

}  // namespace noria
