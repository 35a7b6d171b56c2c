#include "noria/compress.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "listener.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace noria {
namespace {

void write_interruptibly(const Compressor& compressor, size_t file, const std::filesystem::path& folder,
                         const nb::object& listener) {
  const nb::gil_scoped_release no_gil;
  compressor.write(file, folder, interruptible<double>(listener));
}

}  // namespace

void bind_compress(nb::module_& module) {
  nb::enum_<Level>(module, "Level")
      .value("four_bits", Level::four_bits)
      .value("eight_bits", Level::eight_bits);

  nb::class_<CompressedFile>(module, "CompressedFile")
      .def_ro("name", &CompressedFile::name)
      .def_ro("bytes", &CompressedFile::bytes)
      .def_ro("weights", &CompressedFile::weights)
      .def_ro("tensors", &CompressedFile::tensors)
      .def_ro("sources", &CompressedFile::sources);

  nb::class_<CompressedCopy>(module, "CompressedCopy")
      .def_ro("files", &CompressedCopy::files)
      .def_ro("quantization_config", &CompressedCopy::quantization_config)
      .def_ro("compressed_weights", &CompressedCopy::compressed_weights)
      .def_ro("compressed_bytes", &CompressedCopy::compressed_bytes);

  nb::class_<Compressor>(module, "Compressor")
      .def(nb::init<const std::filesystem::path&, Level, const Options&>(), "folder"_a, "level"_a,
           "options"_a)
      .def_prop_ro("copy", &Compressor::copy, nb::rv_policy::copy)
      .def("write", &write_interruptibly, "file"_a, "folder"_a, "listener"_a);

  module.def("plan_copy", &plan_copy, "folder"_a, "level"_a, "family"_a = "");
  module.def("measure_compression", &measure_compression, "level"_a);
}

}  // namespace noria
