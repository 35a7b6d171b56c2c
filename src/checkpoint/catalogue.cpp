#include "checkpoint/catalogue.h"

#include <numeric>

namespace noria {
namespace {

Weight plain_weight(const StoredTensor& tensor, Layout layout, size_t rows, size_t columns) {
  const Format format = Format::named(tensor.type).value_or(Format());
  return {format, layout, rows, columns, {{tensor.file, tensor.offset, {format.row_bytes(columns)}}}};
}

}  // namespace

Catalogue::Catalogue(const Config& config) : quantisation_(Quantisation::of(config)), config_(config) {}

Catalogue Catalogue::of_gguf(const Config& config, Stock stock) {
  Catalogue catalogue(config);
  catalogue.stock = std::move(stock);
  catalogue.quantisation_ = gguf_quantisation();
  return catalogue;
}

bool Catalogue::has(const std::string& name) const {
  if (stock.is_assumed()) return false;
  return stock.find(name) != nullptr || (quantisation_ && quantisation_->applies_to(stock, {name}));
}

Weight Catalogue::matrix(const std::string& name, size_t outputs, size_t inputs, Role role, Layout layout) {
  const Wanted wanted{name, outputs, inputs};
  return noted({wanted, claim(wanted, role, layout), role, layout});
}

std::vector<Weight> Catalogue::stack(const std::string& name, size_t count, size_t outputs, size_t inputs,
                                     Layout layout) {
  const Wanted wanted{name, outputs, inputs, count};
  std::vector<Weight> matrices(
      count, noted({wanted, claim(wanted, Role::ordinary, layout), Role::ordinary, layout}));
  for (size_t i = 0; i < count; ++i) {
    for (Extent& extent : matrices[i].extents) extent.offset += i * extent.pitch.bytes(matrices[i].rows);
  }
  return matrices;
}

Weight Catalogue::rows(const std::string& name, size_t count, size_t size) {
  const Wanted wanted{name, count, size};
  const Shape shape{count, size};
  const Weight weight = plain_weight(take_plain(name, shape, false), Layout::output_major, count, size);
  return noted({wanted, weight, Role::precise, weight.layout, shape});
}

Weight Catalogue::vector(const std::string& name, const Shape& shape) {
  const size_t size = std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies());
  const Weight weight = plain_weight(take_plain(name, shape, false), Layout::output_major, 1, size);
  const Wanted wanted{name, 1, size};
  return noted({wanted, weight, Role::precise, weight.layout, shape});
}

Weight Catalogue::noted(Claim claim) const {
  if (claims != nullptr) claims->push_back(claim);
  return std::move(claim.weight);
}

Weight Catalogue::claim(const Wanted& wanted, Role role, Layout layout) {
  const bool may_be_quantised =
      quantisation_ && (role == Role::ordinary || !stock.is_assumed() || quantisation_->names(wanted));
  if (may_be_quantised && quantisation_->applies_to(stock, wanted)) {
    // Some methods would transpose such a matrix and some would not. Only a stack's shapes tell.
    const bool inputs_first = layout == Layout::input_major && stock.find(wanted.name) != nullptr;
    const auto refuse = [&] {
      fail("tensor ", wanted.name, " is quantised and stored inputs first, which Noria does not implement");
    };
    if (inputs_first && wanted.stacked == 0) refuse();
    Weight weight = quantisation_->take(
        stock, inputs_first ? Wanted{wanted.name, wanted.columns, wanted.rows, wanted.stacked} : wanted);
    if (inputs_first) weight.layout = Layout::input_major;
    if (role == Role::table && weight.layout == Layout::input_major) refuse();
    return weight;
  }
  Shape shape{wanted.rows, wanted.columns};
  if (layout == Layout::input_major) std::swap(shape[0], shape[1]);
  const StoredTensor tensor = take_plain(wanted.name, wanted.each(shape), role != Role::table);
  if (tensor.transposed) return plain_weight(tensor, transposed(layout), shape[1], shape[0]);
  return plain_weight(tensor, layout, shape[0], shape[1]);
}

StoredTensor Catalogue::take_plain(const std::string& name, const Shape& shape, bool may_be_transposed) {
  if (!stock.is_assumed()) return stock.take(name, shape, {"BF16", "F16", "F32"}, may_be_transposed);
  const std::string key = config_.has("dtype") ? "dtype" : "torch_dtype";
  if (!config_.has(key)) return stock.take(name, shape, {default_type_});
  const std::string type = config_.choice(key, {"bfloat16", "float16", "float32"});
  return stock.take(name, shape, {type == "bfloat16" ? "BF16" : type == "float16" ? "F16" : "F32"});
}

}  // namespace noria
