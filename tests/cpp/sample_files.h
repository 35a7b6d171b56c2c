#pragma once

#include <string>
#include <vector>

#include "checkpoint/json.h"

namespace noria::testing {

struct SampleTensor {
  std::string name;
  std::string type;
  std::vector<size_t> shape;
  std::string data;

  // With small random values, or a harmless pattern for a type that is not a plain float.
  static SampleTensor of(std::string name, std::string type, std::vector<size_t> shape);
};

using SampleTensors = std::vector<SampleTensor>;

// A file's bytes, and where the parts of its structure lie.
struct Image {
  struct Field {
    size_t offset = 0;
    size_t bytes = 0;
  };

  void number(uint64_t value, size_t width);
  void token(std::string_view text);
  void append(const Image& other);

  std::string bytes;
  std::vector<Field> fields;
};

Json safetensors_header(const SampleTensors& tensors);
Image safetensors_file(const SampleTensors& tensors, const Json& header);
inline Image safetensors_file(const SampleTensors& tensors) {
  return safetensors_file(tensors, safetensors_header(tensors));
}

Image gguf_file(const Json& settings, const SampleTensors& tensors);

// The two kinds of PyTorch file take their pickle apart, so that it can be damaged inside a sound file.
Image state_dict_pickle(const SampleTensors& tensors);
Image torch_archive(const SampleTensors& tensors, const Image& pickle);
Image torch_legacy_file(const SampleTensors& tensors, const Image& pickle);

}  // namespace noria::testing
