#include "gguf.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "checkpoint/gguf/files.h"
#include "checkpoint/gguf/generation.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace noria {
namespace {

nb::typed<nb::list, nb::bytes> texts(const GgufHeader& header, const std::string& key) {
  nb::list items;
  header.for_each_text(key,
                       [&](std::string_view text) { items.append(nb::bytes(text.data(), text.size())); });
  return items;
}

bool has_whole_header(const std::filesystem::path& path) {
  try {
    const GgufHeader header(path);
    return true;
  } catch (const GgufHeader::Truncated&) {
    return false;
  }
}

}  // namespace

void bind_gguf(nb::module_& module) {
  nb::class_<GgufHeader>(module, "GgufHeader")
      .def(nb::init<const std::filesystem::path&>(), "path"_a)
      .def("values_json", [](const GgufHeader& header) { return json_text(header.values); })
      .def("generation_json", [](const GgufHeader& header) { return json_text(gguf_generation(header)); })
      .def("texts", &texts, "key"_a)
      .def("numbers", &GgufHeader::numbers, "key"_a)
      .def_static("is_whole", &has_whole_header, "path"_a);

  module.def("find_gguf", &find_gguf, "path"_a);
}

}  // namespace noria
