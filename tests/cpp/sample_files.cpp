#include "sample_files.h"

#include <bit>
#include <numeric>

#include "checkpoint/gguf/types.h"
#include "support.h"

namespace noria::testing {
namespace {

size_t elements(const std::vector<size_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies());
}

void add_gguf_text(Image& image, const std::string& text) {
  image.number(text.size(), 8);
  image.token(text);
}

uint32_t gguf_type_of(const Json& value) {
  if (value.is_number_integer()) return value.is_number_unsigned() ? 10 : 11;
  return value.is_number_float() ? 12 : value.is_boolean() ? 7 : value.is_array() ? 9 : 8;
}

void add_gguf_single(Image& image, const Json& value) {
  if (value.is_number_integer()) return image.number(value.get<uint64_t>(), 8);
  if (value.is_number_float()) return image.number(std::bit_cast<uint64_t>(value.get<double>()), 8);
  if (value.is_boolean()) return image.number(value.get<bool>() ? 1 : 0, 1);
  add_gguf_text(image, value.is_string() ? value.get<std::string>() : value.dump());
}

void add_pickled_text(Image& image, const std::string& text) {
  image.token("X");
  image.number(text.size(), 4);
  image.token(text);
}

void add_pickled_number(Image& image, size_t value) {
  image.token("\x8a\x08");
  image.number(value, 8);
}

void add_opcodes(Image& image, std::string_view opcodes) {
  for (size_t i = 0; i < opcodes.size(); ++i) image.token(opcodes.substr(i, 1));
}

void add_pickled_sizes(Image& image, const std::vector<size_t>& sizes) {
  image.token("(");
  for (const size_t size : sizes) add_pickled_number(image, size);
  image.token("t");
}

// The part of a ZIP entry that its two headers share. Its sizes are in a ZIP64 field.
void add_zip_entry(Image& image, const std::string& name, size_t bytes, std::optional<size_t> local_header) {
  image.number(45, 2);
  for (int unused = 0; unused < 6; ++unused) image.number(0, 2);
  for (int size = 0; size < 2; ++size) image.number(0xffffffff, 4);
  image.number(name.size(), 2);
  image.number(20, 2);
  if (local_header) {
    for (int unused = 0; unused < 5; ++unused) image.number(0, 2);
    image.number(*local_header, 4);
  }
  image.token(name);
  image.number(1, 2);
  image.number(16, 2);
  for (int size = 0; size < 2; ++size) image.number(bytes, 8);
}

}  // namespace

SampleTensor SampleTensor::of(std::string name, std::string type, std::vector<size_t> shape) {
  const size_t count = elements(shape);
  const std::optional<Format> format = Format::named(type);
  std::string data;
  if (format && format->is_plain()) {
    data = encode(*format, random_floats(count, std::hash<std::string>()(name), 0.2F));
  } else {
    data.assign(format ? format->row_bytes(count) : type == "I32" ? 4 * count : count, '\x11');
  }
  return {std::move(name), std::move(type), std::move(shape), std::move(data)};
}

void Image::number(uint64_t value, size_t width) { token({reinterpret_cast<const char*>(&value), width}); }

void Image::token(std::string_view text) {
  if (!text.empty()) fields.push_back({bytes.size(), text.size()});
  bytes += text;
}

void Image::append(const Image& other) {
  for (const Field& field : other.fields) fields.push_back({bytes.size() + field.offset, field.bytes});
  bytes += other.bytes;
}

Json safetensors_header(const SampleTensors& tensors) {
  Json header{{"__metadata__", {{"format", "pt"}}}};
  size_t end = 0;
  for (const auto& [name, type, shape, data] : tensors) {
    header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {end, end + data.size()}}};
    end += data.size();
  }
  return header;
}

Image safetensors_file(const SampleTensors& tensors, const Json& header) {
  const std::string text = header.dump();
  Image image;
  image.number(text.size(), 8);
  image.token(text);
  for (const SampleTensor& tensor : tensors) image.bytes += tensor.data;
  return image;
}

Image gguf_file(const Json& settings, const SampleTensors& tensors) {
  constexpr size_t alignment = 32;
  Image image;
  image.token("GGUF");
  image.number(3, 4);
  image.number(tensors.size(), 8);
  image.number(settings.size(), 8);
  for (const auto& [key, value] : settings.items()) {
    add_gguf_text(image, key);
    image.number(gguf_type_of(value), 4);
    if (value.is_array()) {
      image.number(value.empty() ? 0 : gguf_type_of(value[0]), 4);
      image.number(value.size(), 8);
      for (const Json& item : value) add_gguf_single(image, item);
    } else {
      add_gguf_single(image, value);
    }
  }
  std::string data;
  for (const SampleTensor& tensor : tensors) {
    add_gguf_text(image, tensor.name);
    image.number(tensor.shape.size(), 4);
    for (size_t axis = tensor.shape.size(); axis-- > 0;) image.number(tensor.shape[axis], 8);
    uint32_t type = 0;
    while (type < 64 && gguf_type_name(type) != tensor.type) ++type;
    image.number(type, 4);
    image.number(data.size(), 8);
    data += tensor.data;
    data.resize(round_up(data.size(), alignment));
  }
  image.bytes.resize(round_up(image.bytes.size(), alignment));
  image.bytes += data;
  return image;
}

Image state_dict_pickle(const SampleTensors& tensors) {
  Image image;
  for (const char* part : {"\x80\x02", "ccollections\nOrderedDict\n", ")", "R"}) image.token(part);
  for (size_t index = 0; index < tensors.size(); ++index) {
    const SampleTensor& tensor = tensors[index];
    add_pickled_text(image, tensor.name);
    image.token(index == 0 ? "ctorch._utils\n_rebuild_tensor_v2\nq\1" : "h\1");
    add_opcodes(image, "((");
    add_pickled_text(image, "storage");
    image.token(tensor.type == "F32" ? "ctorch\nFloatStorage\n" : "ctorch\nBFloat16Storage\n");
    add_pickled_text(image, std::to_string(index));
    add_pickled_text(image, "cpu");
    add_pickled_number(image, elements(tensor.shape));
    add_opcodes(image, "tQ");
    add_pickled_number(image, 0);
    std::vector<size_t> strides(tensor.shape.size());
    std::exclusive_scan(tensor.shape.rbegin(), tensor.shape.rend(), strides.rbegin(), size_t{1},
                        std::multiplies());
    add_pickled_sizes(image, tensor.shape);
    add_pickled_sizes(image, strides);
    add_opcodes(image, "\x89}tRs");
  }
  add_opcodes(image, "}b.");
  return image;
}

Image torch_archive(const SampleTensors& tensors, const Image& pickle) {
  Image image;
  Image directory;
  const auto add = [&](const std::string& name, const std::string& data) {
    directory.token("PK\1\2");
    directory.number(45, 2);
    add_zip_entry(directory, name, data.size(), image.bytes.size());
    image.token("PK\3\4");
    add_zip_entry(image, name, data.size(), std::nullopt);
    image.bytes += data;
  };
  add("m/data.pkl", pickle.bytes);
  add("m/byteorder", "little");
  for (size_t i = 0; i < tensors.size(); ++i) add("m/data/" + std::to_string(i), tensors[i].data);
  const size_t start = image.bytes.size();
  image.append(directory);
  const size_t end = image.bytes.size();
  const size_t entries = tensors.size() + 2;
  image.token("PK\6\6");
  image.number(44, 8);
  for (int unused = 0; unused < 3; ++unused) image.number(0, 4);
  for (const size_t number : {entries, entries, directory.bytes.size(), start}) image.number(number, 8);
  image.token("PK\6\7");
  image.number(0, 4);
  image.number(end, 8);
  image.number(1, 4);
  image.token("PK\5\6");
  for (int unused = 0; unused < 4; ++unused) image.number(0xffffffff, 4);
  image.number(0, 2);
  return image;
}

Image torch_legacy_file(const SampleTensors& tensors, const Image& pickle) {
  Image image;
  image.token("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.");
  add_pickled_number(image, 1001);
  add_opcodes(image, ".}.");
  image.bytes += pickle.bytes;
  image.token("]");
  for (size_t i = 0; i < tensors.size(); ++i) {
    add_pickled_text(image, std::to_string(i));
    image.token("a");
  }
  image.token(".");
  for (const SampleTensor& tensor : tensors) {
    image.number(elements(tensor.shape), 8);
    image.bytes += tensor.data;
  }
  return image;
}

}  // namespace noria::testing
