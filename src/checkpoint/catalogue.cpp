#include "checkpoint/catalogue.h"

#include <set>

#include "base/fail.h"
#include "checkpoint/json.h"

namespace noria {
namespace {

std::string and_others(size_t count) { return count > 1 ? concat(" and ", count - 1, " more") : ""; }

}  // namespace

Catalogue Catalogue::open(const std::filesystem::path& folder) {
  Catalogue catalogue;
  catalogue.folder_ = folder.string();
  const auto names = tensor_files(folder);
  if (names.empty()) {
    fail(catalogue.folder_, " has no model.safetensors or pytorch_model.bin, and no index of shards");
  }
  File::allow_open(names.size());
  for (const auto& name : names) read_tensors(folder / name, catalogue.unclaimed_);
  std::set<const File*> seen;
  for (const auto& [name, tensor] : catalogue.unclaimed_) {
    if (seen.insert(tensor.file.get()).second) catalogue.files_.push_back(tensor.file);
  }
  return catalogue;
}

Catalogue Catalogue::assume(const Config& config) {
  const std::string key = config.has("dtype") ? "dtype" : "torch_dtype";
  const std::map<std::string, Format> types{
      {"bfloat16", Format::of<Bf16>()}, {"float16", Format::of<F16>()}, {"float32", Format::of<F32>()}};
  const auto type = types.find(config.text(key, "float32"));
  if (type == types.end()) config.refuse(key);
  Catalogue catalogue;
  catalogue.assumed_ = type->second;
  return catalogue;
}

bool Catalogue::has(const std::string& name) const { return unclaimed_.contains(name); }

Weight Catalogue::matrix(const std::string& name, size_t outputs, size_t inputs, Layout layout) {
  return claim(name,
               layout == Layout::output_major ? std::vector{outputs, inputs} : std::vector{inputs, outputs},
               layout);
}

Weight Catalogue::vector(const std::string& name, size_t size) {
  return claim(name, {size}, Layout::output_major);
}

void Catalogue::skip(const std::string& name) { unclaimed_.erase(name); }

void Catalogue::check_complete() const {
  if (!missing_.empty()) fail(folder_, " lacks the tensor ", missing_.front(), and_others(missing_.size()));
  if (unclaimed_.empty()) return;
  const auto& [name, tensor] = *unclaimed_.begin();
  fail(tensor.file->name(), " has the tensor ", excerpt(name), and_others(unclaimed_.size()),
       ", which the model in config.json does not use");
}

Weight Catalogue::claim(const std::string& name, const std::vector<size_t>& shape, Layout layout) {
  Weight weight{assumed_.value_or(Format()), layout, shape.size() == 2 ? shape[0] : 1, shape.back(), {}};
  auto node = unclaimed_.extract(name);
  if (node.empty()) {
    if (!assumed_) missing_.push_back(name);
    weight.extents.push_back({nullptr, 0, weight.format.row_bytes(weight.columns)});
    return weight;
  }
  const StoredTensor& tensor = node.mapped();
  const std::string subject = concat(tensor.file->name(), ": tensor ", name);
  const auto format = Format::named(tensor.type);
  if (!format) fail(subject, " has the type ", excerpt(tensor.type), ", which Noria does not implement");
  if (tensor.shape != shape) {
    fail(subject, " has the shape ", excerpt(tensor.shape), ", but config.json implies ", excerpt(shape));
  }
  weight.format = *format;
  weight.extents.push_back({tensor.file, tensor.offset, format->row_bytes(weight.columns)});
  if (tensor.bytes != weight.bytes()) {
    fail(subject, " has ", tensor.bytes, " bytes, but its shape and type need ", weight.bytes());
  }
  return weight;
}

}  // namespace noria
