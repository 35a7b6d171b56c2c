#include "checkpoint/quantisation.h"

namespace noria {
namespace {

// In a GGUF each tensor has its own type, and its blocks hold their own scales.
class GgufBlocks final : public Quantisation {
 public:
  using Quantisation::Quantisation;

  Weight take(Stock& stock, const Wanted& wanted) const override {
    const StoredTensor* stored = stock.find(wanted.name);
    const std::string type = stored->type;
    const std::optional<Format> format = Format::named(type);
    if (!format) {
      fail(stored->file->name(), ": tensor ", wanted.name, " has the type ", type,
           ", which Noria does not implement; choose another quantisation, such as Q4_K_M or Q8_0");
    }
    const StoredTensor tensor = stock.take(wanted.name, wanted.each({wanted.rows, wanted.columns}), {type});
    return {*format,
            Layout::output_major,
            wanted.rows,
            wanted.columns,
            {{tensor.file, tensor.offset, {format->row_bytes(wanted.columns)}}}};
  }

 private:
  bool is_stored(const Stock& stock, const Wanted& wanted) const override {
    const StoredTensor* stored = stock.find(wanted.name);
    if (stored == nullptr) return false;
    const std::optional<Format> format = Format::named(stored->type);
    return !format || !format->is_plain();
  }
};

}  // namespace

std::unique_ptr<Quantisation> gguf_quantisation() {
  return std::make_unique<GgufBlocks>(Config::parse("{}", "GGUF"));
}

}  // namespace noria
