#pragma once

#include <nanobind/nanobind.h>

namespace noria {

// For long work without the GIL. Python runs its signal handlers only when asked, so each report asks.
template <class Report>
auto interruptible(const nanobind::object& listener) {
  return [&listener](const Report& report) {
    const nanobind::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    listener(Report(report));
  };
}

}  // namespace noria
