#include "checkpoint/stock.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "checkpoint/json.h"

namespace noria {
namespace {

std::string and_others(size_t count) { return count > 1 ? concat(" and ", count - 1, " more") : ""; }

// A type's name gives its bits after its first letters: BF16, F8_E4M3, I32.
size_t value_bytes(const std::string& type) {
  return std::stoul(type.substr(type.find_first_of("123456789"))) / 8;
}

// GGUF's writers drop outer axes of size 1.
bool is_squeezed(Shape stored, Shape wanted) {
  if (stored.back() != wanted.back()) return false;
  std::erase(stored, 1);
  std::erase(wanted, 1);
  return stored == wanted;
}

}  // namespace

Stock::Stock(const std::filesystem::path& folder)
    : folder_(folder.string()), tensors_(read_model_tensors(folder)) {
  if (tensors_.empty()) fail(folder_, " lacks the tensors of a model: its files are empty");
  list_files();
}

Stock Stock::of_gguf(const std::filesystem::path& file, Tensors tensors) {
  Stock stock;
  stock.folder_ = file.string();
  stock.is_gguf_ = true;
  stock.tensors_ = std::move(tensors);
  stock.list_files();
  return stock;
}

void Stock::list_files() {
  std::set<const File*> seen;
  for (const auto& [name, tensor] : tensors_) {
    if (seen.insert(tensor.file.get()).second) files_.push_back(tensor.file);
  }
}

const StoredTensor* Stock::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

StoredTensor Stock::take(const std::string& name, const Shape& shape, const std::vector<std::string>& types,
                         bool may_be_transposed) {
  auto node = tensors_.extract(name);
  if (node.empty()) {
    if (!is_assumed() && missing_++ == 0) first_missing_ = name;
    return {nullptr, types.front(), shape};
  }
  StoredTensor& tensor = node.mapped();
  const auto refuse = [&](const auto&... reason) { fail(tensor.file->name(), ": tensor ", name, reason...); };
  if (std::find(types.begin(), types.end(), tensor.type) == types.end())
    refuse(" has the type ", excerpt(tensor.type), ", but ", settings(), " implies one of ", excerpt(types));
  if (is_gguf_ ? !is_squeezed(tensor.shape, shape) : tensor.shape != shape)
    refuse(" has the shape ", excerpt(tensor.shape), ", but ", settings(), " implies ", excerpt(shape));
  if (is_gguf_) return std::move(tensor);  // Its bytes follow from its shape.
  if (tensor.scattered || (tensor.transposed && !may_be_transposed))
    refuse(" is not contiguous; save it again after calling .contiguous()");
  size_t bytes = value_bytes(tensor.type);
  for (const size_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) refuse(" is too large");
  }
  if (tensor.bytes != bytes) refuse(" has ", tensor.bytes, " bytes, but its shape and type need ", bytes);
  return std::move(tensor);
}

Extent Stock::take_scales(const std::string& name, const Shape& shape, Scales::Type& type,
                          bool may_be_exponents) {
  using Types = std::vector<std::string>;
  const StoredTensor tensor =
      take(name, shape,
           may_be_exponents ? Types{"F32", "BF16", "F16", "U8", "F8_E8M0"} : Types{"F16", "BF16", "F32"});
  type = tensor.type == "F32"    ? Scales::Type::f32
         : tensor.type == "BF16" ? Scales::Type::bf16
         : tensor.type == "F16"  ? Scales::Type::f16
                                 : Scales::Type::exponent;
  return {tensor.file, tensor.offset, {(shape.empty() ? 1 : shape.back()) * value_bytes(tensor.type)}};
}

Extent Stock::take_words(const std::string& name, const Shape& shape) {
  const StoredTensor tensor = take(name, shape, {"I32"});
  return {tensor.file, tensor.offset, {shape.back() * sizeof(uint32_t)}};
}

std::optional<StoredTensor> Stock::take_order(const std::string& name, size_t inputs, size_t group_size,
                                              bool expected) {
  if (find(name) == nullptr && (!expected || group_size >= inputs)) return std::nullopt;
  StoredTensor tensor = take(name, {inputs}, {"I32"});
  if (!tensor.file) return tensor;
  std::vector<uint32_t> groups(inputs);
  tensor.file->read(tensor.offset, tensor.bytes, groups.data());
  bool in_order = true;
  for (size_t i = 0; i < inputs; ++i) {
    if (groups[i] >= divide_up(inputs, group_size))
      fail(tensor.file->name(), ": tensor ", name, " names a group that has no scales");
    in_order = in_order && groups[i] == i / group_size;
  }
  return in_order ? std::nullopt : std::optional(std::move(tensor));
}

void Stock::skip_if_zeros(const std::string& name) {
  const StoredTensor* tensor = find(name);
  if (tensor == nullptr || tensor->bytes > 4 * MiB) return;
  std::string bytes(tensor->bytes, '\0');
  tensor->file->read(tensor->offset, bytes.size(), bytes.data());
  if (bytes.find_first_not_of('\0') == std::string::npos) skip(name);
}

void Stock::skip_all_under(const std::string& prefix) {
  auto next = tensors_.lower_bound(prefix);
  while (next != tensors_.end() && next->first.starts_with(prefix)) next = tensors_.erase(next);
}

void Stock::check_complete() const {
  if (missing_ > 0) fail(folder_, " lacks the tensor ", first_missing_, and_others(missing_));
  if (tensors_.empty()) return;
  const auto& [name, tensor] = *tensors_.begin();
  fail(tensor.file->name(), " has the tensor ", excerpt(name), and_others(tensors_.size()),
       ", which the model in ", settings(), " does not use");
}

}  // namespace noria
