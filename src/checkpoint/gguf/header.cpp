#include "checkpoint/gguf/header.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "checkpoint/gguf/types.h"
#include "formats/format.h"

namespace noria {
namespace {

constexpr uint32_t text_type = 8;
constexpr uint32_t list_type = 9;
constexpr size_t longest_kept_list = 2048;
constexpr size_t most_kept_bytes = 4 * MiB;
constexpr size_t most_axes = 4;
constexpr size_t largest_offset = size_t{1} << 56;

template <class Number>
Json json_of(Number value) {
  if constexpr (std::is_floating_point_v<Number>) {
    return std::isfinite(value) ? Json(value) : Json(concat(value));
  } else {
    return std::cmp_less(value, 0) ? Json(value) : Json(static_cast<uint64_t>(value));
  }
}

}  // namespace

// Reads forwards through a small buffer.
class GgufHeader::Input {
 public:
  Input(const File& file, size_t offset) : file_(file), offset_(offset), start_(offset) {}

  size_t offset() const { return offset_; }

  template <class... Reason>
  [[noreturn]] void refuse(const Reason&... reason) const {
    fail(file_.name(), " has a bad header: ", reason...);
  }

  void skip(size_t count) {
    if (count > largest_header - offset_)
      refuse("it is larger than the limit of ", format_size(largest_header));
    offset_ += count;
    if (offset_ > file_.size())
      throw Truncated(file_.name() + " is truncated inside its header; download it again");
  }

  // It lasts until the next read.
  std::string_view bytes(size_t count) {
    const size_t first = offset_;
    skip(count);
    if (offset_ > start_ + buffer_.size()) {
      start_ = first;
      buffer_.resize(std::min(std::max(count, 256 * KiB), file_.size() - first));
      file_.read(first, buffer_.size(), buffer_.data());
    }
    return std::string_view(buffer_).substr(first - start_, count);
  }

  template <class Stored>
  Stored read() {
    Stored value{};
    std::memcpy(&value, bytes(sizeof(value)).data(), sizeof(value));
    return value;
  }

  size_t count(size_t limit, const char* what) {
    const auto value = read<uint64_t>();
    if (value > limit) refuse(what, " is ", value, ", over the limit of ", limit);
    return value;
  }

  std::string name() { return std::string(bytes(count(longest_name, "the length of a name"))); }

  Json number(uint32_t type) {
    switch (type) {
      case 0:
        return json_of(read<uint8_t>());
      case 1:
        return json_of(read<int8_t>());
      case 2:
        return json_of(read<uint16_t>());
      case 3:
        return json_of(read<int16_t>());
      case 4:
        return json_of(read<uint32_t>());
      case 5:
        return json_of(read<int32_t>());
      case 6:
        return json_of(read<float>());
      case 7:
        return read<uint8_t>() != 0;
      case 10:
        return json_of(read<uint64_t>());
      case 11:
        return json_of(read<int64_t>());
      case 12:
        return json_of(read<double>());
      default:
        refuse(type == list_type ? "it nests lists" : concat("it has a value of the unknown type ", type));
    }
  }

 private:
  const File& file_;
  size_t offset_;
  size_t start_;
  std::string buffer_;
};

std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool GgufHeader::starts(const File& file) {
  std::string magic(4, '\0');
  file.read(0, std::min(magic.size(), file.size()), magic.data());
  return magic == "GGUF";
}

GgufHeader::GgufHeader(const std::filesystem::path& path) : file_(std::make_shared<const File>(path)) {
  if (!starts(*file_)) fail(file_->name(), " is not a GGUF file");
  Input input(*file_, 4);
  const auto version = input.read<uint32_t>();
  if (version != 2 && version != 3) {
    fail(file_->name(), " is ",
         version << 8 == 0 && version != 0 ? "big-endian" : concat("version ", version),
         "; Noria reads little-endian GGUF of versions 2 and 3");
  }
  const size_t tensor_count = input.count(most_tensors, "the number of tensors");
  for (size_t left = input.count(most_keys, "the number of keys"); left > 0; --left) {
    const std::string key = input.name();
    if (values.contains(key)) input.refuse("it lists the key ", excerpt(key), " twice");
    values[key] = read_value(input, key);
    kept_bytes_ += key.size();
    if (kept_bytes_ > most_kept_bytes)
      input.refuse("its settings are larger than the limit of ", format_size(most_kept_bytes));
  }
  read_tensors(input, tensor_count);
}

Json GgufHeader::read_value(Input& input, const std::string& key) {
  const auto type = input.read<uint32_t>();
  if (type == text_type) {
    const auto length = input.read<uint64_t>();
    if (length <= longest_text) {
      kept_bytes_ += length;
      return input.bytes(length);
    }
    input.skip(length);
    return {{"text longer than", longest_text}};
  }
  if (type != list_type) return input.number(type);

  List& list = lists_[key];
  list.type = input.read<uint32_t>();
  list.count = input.count(longest_list, "the length of a list");
  list.offset = input.offset();
  if (list.type == text_type) {
    for (size_t i = 0; i < list.count; ++i)
      input.skip(input.count(longest_text, "the length of a listed text"));
  } else if (list.count > longest_kept_list || (key.starts_with("tokenizer.") && list.count > 0)) {
    input.number(list.type);
    input.skip((input.offset() - list.offset) * (list.count - 1));
  } else {
    Json items = Json::array();
    for (size_t i = 0; i < list.count; ++i) items.push_back(input.number(list.type));
    kept_bytes_ += list.count * sizeof(Json);
    return items;
  }
  return {{"list of", list.count}};
}

void GgufHeader::read_tensors(Input& input, size_t count) {
  const size_t alignment = settings().count("general.alignment", 32);
  std::vector<std::pair<size_t, size_t>> ranges;
  for (size_t i = 0; i < count; ++i) {
    const std::string name = input.name();
    const auto refuse = [&](const auto&... reason) { input.refuse("tensor ", excerpt(name), reason...); };
    const auto axes = input.read<uint32_t>();
    if (axes == 0 || axes > most_axes) refuse(" has ", axes, " axes");
    StoredTensor tensor{file_, "", std::vector<size_t>(axes)};
    size_t elements = 1;
    for (size_t axis = axes; axis-- > 0;) {
      tensor.shape[axis] = input.read<uint64_t>();
      if (__builtin_mul_overflow(elements, tensor.shape[axis], &elements) || elements > largest_offset)
        refuse(" is too large");
    }
    tensor.type = gguf_type_name(input.read<uint32_t>());
    tensor.offset = input.count(largest_offset, "the offset of a tensor");
    if (tensor.offset % alignment != 0) refuse(" does not start on a multiple of ", alignment, " bytes");
    if (const auto format = Format::named(tensor.type)) {
      if (tensor.shape.back() % format->column_unit() != 0)
        refuse(" has rows that are not whole blocks of ", tensor.type);
      tensor.bytes = format->row_bytes(elements);
    }
    ranges.emplace_back(tensor.offset, tensor.bytes);
    add_tensor(name, std::move(tensor), tensors);
  }

  const size_t data_start = round_up(input.offset(), alignment);
  for (auto& [name, tensor] : tensors) tensor.offset += data_start;
  std::sort(ranges.begin(), ranges.end());
  whole_size_ = input.offset();
  for (const auto& [offset, bytes] : ranges) {
    if (data_start + offset < whole_size_) input.refuse("tensors overlap at byte ", data_start + offset);
    whole_size_ = data_start + offset + bytes;
  }
}

void GgufHeader::for_each_text(const std::string& key,
                               const std::function<void(std::string_view)>& visit) const {
  if (!values.contains(key)) return;
  const auto found = lists_.find(key);
  if (found == lists_.end() || found->second.type != text_type)
    fail(file_->name(), ": ", key, " is not a list of strings");
  Input input(*file_, found->second.offset);
  for (size_t i = 0; i < found->second.count; ++i)
    visit(input.bytes(input.count(longest_text, "the length of a listed text")));
}

std::vector<double> GgufHeader::numbers(const std::string& key) const {
  if (!values.contains(key)) return {};
  const auto refuse = [&] { fail(file_->name(), ": ", key, " is not a list of finite numbers"); };
  const auto found = lists_.find(key);
  if (found == lists_.end() || found->second.type == text_type) refuse();
  Input input(*file_, found->second.offset);
  std::vector<double> items(found->second.count);
  for (double& item : items) {
    const Json value = input.number(found->second.type);
    if (!value.is_number()) refuse();
    item = value.get<double>();
  }
  return items;
}

Config GgufHeader::settings() const { return Config::parse(json_text(values), file_->name()); }

}  // namespace noria
