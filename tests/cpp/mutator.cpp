#include "mutator.h"

#include <array>
#include <cstring>

namespace noria::testing {

uint64_t Mutator::number_near(uint64_t number) {
  constexpr std::array<unsigned, 12> powers{4, 8, 13, 16, 20, 24, 31, 32, 40, 56, 62, 63};
  const uint64_t power = uint64_t{1} << pick(powers);
  return pick(std::array<uint64_t, 14>{0, 1, 2, 3, number + 1, number - 1, number * 2, number / 2,
                                       number + 32, power, power - 1, power + number, 0 - number,
                                       UINT64_MAX});
}

Json Mutator::value_near(const Json& value) {
  static const Json odd = Json::parse(R"([null, true, false, 0, -1, 0.5, 1.0000001, -0.0, 1e-45, 1e-320, 3e38,
      1e308, -1e308, 1e19, "", ".", "..", "/", "a\u0000b", "水", "(", "re:(", "^", "\\", "I32", "F32", "U8", "yarn",
      "linear", "sliding_attention", [], {}, [0], [-1], [1e30, 0.5], [[]], [""], {"": {}}, {"a": 1e30}])");
  if (value.is_number_integer() && below(4) > 0) return number_near(value.get<uint64_t>());
  if (value.is_boolean() && below(2) > 0) return !value.get<bool>();
  if (value.is_string() && below(8) == 0) return std::string(300, 'a') + value.get<std::string>();
  return pick(odd);
}

Json& Mutator::node_in(Json& document) {
  Json* node = &document;
  while (node->is_structured() && !node->empty() && (node == &document || below(5) > 0))
    node = &*std::next(node->begin(), static_cast<ptrdiff_t>(below(node->size())));
  return *node;
}

Json Mutator::damaged(Json document, const Json& donor) {
  for (size_t left = 1 + below(3) / 2; left > 0; --left) {
    const size_t kind = below(8);
    if (kind == 0 && document.is_object() && !donor.empty()) {
      const auto member = std::next(donor.begin(), static_cast<ptrdiff_t>(below(donor.size())));
      document[member.key()] = *member;
      continue;
    }
    Json& node = kind == 1 ? document : node_in(document);
    if (kind <= 3 && node.is_structured() && !node.empty()) {
      node.erase(std::next(node.begin(), static_cast<ptrdiff_t>(below(node.size()))));
    } else {
      node = value_near(node);
    }
  }
  return document;
}

SampleTensors Mutator::damaged(SampleTensors tensors) {
  const size_t index = below(tensors.size());
  auto [name, type, shape, data] = tensors[index];
  const size_t axis = below(shape.size());
  const size_t kind = below(7);
  if (kind == 0) name = pick(tensors).name;
  if (kind == 1) type = pick(std::array{"F32", "F16", "BF16", "I32", "U8", "F8_E4M3", "Q4_0", "Q6_K"});
  if (kind == 2)
    shape[axis] = pick(std::array<size_t, 5>{0, 1, shape[axis] / 2, shape[axis] + 1, 2 * shape[axis]});
  if (kind == 3) shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
  if (kind == 4) std::reverse(shape.begin(), shape.end());
  if (kind == 5) shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), 1);
  if (kind == 6) data[below(data.size())] = pick(std::array{'\x01', '9', '\x7f', '\xff'});
  tensors[index] = kind == 6 ? SampleTensor{name, type, shape, data} : SampleTensor::of(name, type, shape);
  return tensors;
}

Image Mutator::damaged(Image image) {
  std::string& bytes = image.bytes;
  const auto [offset, width] = pick(image.fields);
  const auto [other_offset, other_width] = pick(image.fields);
  const std::string other = bytes.substr(other_offset, other_width);
  const size_t place = offset + below(width);
  const size_t kind = below(10);
  if (kind == 0) {
    bytes.resize(below(2) == 0 ? place : below(bytes.size()));
  } else if (kind <= 3) {
    bytes.replace(offset, kind == 1 ? 0 : width, kind == 2 ? "" : other);
  } else if (kind <= 5 || width > sizeof(uint64_t)) {
    bytes[place] = static_cast<char>(bytes[place] ^ (1 + below(255)));
  } else {
    uint64_t number = 0;
    std::memcpy(&number, &bytes[offset], width);
    number = number_near(number);
    std::memcpy(&bytes[offset], &number, width);
  }
  image.fields.clear();
  return image;
}

}  // namespace noria::testing
