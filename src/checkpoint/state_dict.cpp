#include "checkpoint/state_dict.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "checkpoint/json.h"

namespace noria {
namespace {

using Kind = Pickle::Kind;
using Value = Pickle::Value;

constexpr size_t most_dimensions = 16;

constexpr std::string_view tensor_v2 = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view tensor_v3 = "torch._utils._rebuild_tensor_v3";

struct ElementType {
  std::string_view global;
  std::string_view name;
  size_t bytes;
};

// The older types have a class of storage each. The newer ones name a dtype beside an untyped storage.
constexpr auto element_types = std::to_array<ElementType>({
    {"torch.FloatStorage", "F32", 4},
    {"torch.HalfStorage", "F16", 2},
    {"torch.BFloat16Storage", "BF16", 2},
    {"torch.DoubleStorage", "F64", 8},
    {"torch.LongStorage", "I64", 8},
    {"torch.IntStorage", "I32", 4},
    {"torch.ShortStorage", "I16", 2},
    {"torch.CharStorage", "I8", 1},
    {"torch.ByteStorage", "U8", 1},
    {"torch.BoolStorage", "BOOL", 1},
    {"torch.ComplexFloatStorage", "C64", 8},
    {"torch.storage.UntypedStorage", "U8", 1},
    {"torch.float8_e4m3fn", "F8_E4M3", 1},
    {"torch.float8_e5m2", "F8_E5M2", 1},
    {"torch.float8_e4m3fnuz", "F8_E4M3FNUZ", 1},
    {"torch.float8_e5m2fnuz", "F8_E5M2FNUZ", 1},
    {"torch.float8_e8m0fnu", "F8_E8M0", 1},
    {"torch.uint16", "U16", 2},
    {"torch.uint32", "U32", 4},
    {"torch.uint64", "U64", 8},
});

const ElementType* find_type(std::string_view global) {
  for (const ElementType& type : element_types) {
    if (type.global == global) return &type;
  }
  return nullptr;
}

bool makes_parameter(std::string_view global) {
  return global == "torch._utils._rebuild_parameter" ||
         global == "torch._utils._rebuild_parameter_with_state";
}

// Reads one entry of the dictionary.
class Entry {
 public:
  Entry(const Pickle& pickle, const std::string& source, std::string_view name)
      : pickle_(pickle), source_(source), name_(name) {}

  void read(Value value, const ViewVisitor& visit) const {
    if (makes_parameter(callee(value))) {
      require(!arguments_of(value).empty());
      value = arguments_of(value)[0];
    }
    const bool names_type = callee(value) == tensor_v3;
    if (!names_type && callee(value) != tensor_v2)
      refuse("is not a tensor; Noria reads only plain dictionaries of tensors");

    // Storage, offset, shape, strides, requires_grad, hooks, the dtype in version 3, and optional flags.
    const auto arguments = arguments_of(value);
    const size_t fixed = names_type ? 7 : 6;
    require(arguments.size() == fixed || arguments.size() == fixed + 1);
    if (arguments.size() > fixed && !pickle_.items(arguments[fixed]).empty())
      refuse("is a negated or conjugated view, which Noria does not implement");

    // "storage", class, key, device, elements and, before PyTorch 1.6, the part viewed: None since 1.0.
    require(arguments[0].kind == Kind::persistent);
    const auto id = pickle_.items(pickle_.items(arguments[0])[0]);
    require(id.size() == 5 || (id.size() == 6 && id[5].kind == Kind::plain));
    require(pickle_.text(id[0]) == "storage" && id[2].kind == Kind::text);
    const TorchStorage storage{pickle_.text(id[2]), size(id[4]), times(size(id[4]), type_of(id[1]).bytes)};

    const ElementType& type = type_of(names_type ? arguments[6] : id[1]);
    StoredTensor tensor{nullptr, std::string(type.name), sizes(arguments[2])};
    lay_out(tensor, size(arguments[1]), sizes(arguments[3]), type.bytes);
    if (plus(tensor.offset, tensor.bytes) > storage.bytes) out_of_bounds();
    visit(name_, std::move(tensor), storage);
  }

 private:
  // The start and the strides count elements.
  void lay_out(StoredTensor& tensor, size_t start, const std::vector<size_t>& strides, size_t unit) const {
    const auto& shape = tensor.shape;
    require(strides.size() == shape.size());
    if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return;
    size_t elements = 1;
    size_t span = 1;
    bool contiguous = true;
    for (size_t i = shape.size(); i-- > 0;) {
      if (shape[i] > 1 && strides[i] != elements) contiguous = false;
      elements = times(elements, shape[i]);
      span = plus(span, times(shape[i] - 1, strides[i]));
    }
    tensor.offset = times(start, unit);
    tensor.bytes = times(span, unit);
    tensor.transposed = !contiguous && shape.size() == 2 && strides[0] == 1 && strides[1] == shape[0];
    tensor.scattered = !contiguous && !tensor.transposed;
  }

  std::string_view callee(Value value) const {
    return value.kind == Kind::call ? pickle_.text(pickle_.items(value)[0]) : std::string_view();
  }

  std::span<const Value> arguments_of(Value call) const { return pickle_.items(pickle_.items(call)[1]); }

  const ElementType& type_of(Value value) const {
    const ElementType* type = find_type(pickle_.text(value));
    require(value.kind == Kind::global && type != nullptr);
    return *type;
  }

  size_t size(Value value) const {
    require(value.kind == Kind::integer && value.number >= 0);
    return static_cast<size_t>(value.number);
  }

  std::vector<size_t> sizes(Value value) const {
    require(value.kind == Kind::tuple);
    if (value.size > most_dimensions) refuse(concat("has more than ", most_dimensions, " dimensions"));
    std::vector<size_t> result;
    for (const Value& item : pickle_.items(value)) result.push_back(size(item));
    return result;
  }

  size_t plus(size_t a, size_t b) const {
    if (b > SIZE_MAX - a) out_of_bounds();
    return a + b;
  }

  size_t times(size_t a, size_t b) const {
    if (a != 0 && b > SIZE_MAX / a) out_of_bounds();
    return a * b;
  }

  void require(bool holds) const {
    if (!holds) refuse("is not a tensor as torch.save writes one");
  }

  [[noreturn]] void out_of_bounds() const { refuse("reaches past the end of its storage"); }
  [[noreturn]] void refuse(std::string_view why) const {
    fail(source_, ": entry ", excerpt(name_), " ", why);
  }

  const Pickle& pickle_;
  const std::string& source_;
  std::string name_;
};

}  // namespace

bool is_state_dict_global(std::string_view global) {
  return global == tensor_v2 || global == tensor_v3 || makes_parameter(global) ||
         find_type(global) != nullptr;
}

void read_state_dict(const Pickle& pickle, const std::string& source, const ViewVisitor& visit) {
  if (pickle.root().kind != Kind::dict) fail(source, " does not hold a dictionary of tensors");
  const auto items = pickle.items(pickle.root());
  for (size_t i = 0; i < items.size(); i += 2) {
    if (items[i].kind != Kind::text) fail(source, " holds a dictionary with a key that is not a string");
    Entry(pickle, source, pickle.text(items[i])).read(items[i + 1], visit);
  }
}

}  // namespace noria
