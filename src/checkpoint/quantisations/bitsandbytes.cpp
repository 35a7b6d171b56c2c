#include <bit>
#include <numeric>

#include "checkpoint/quantisation.h"

namespace noria {
namespace {

class BitsAndBytes final : public Quantisation {
 public:
  explicit BitsAndBytes(const Config& settings)
      : Quantisation(settings), usually_nested_(settings.flag("bnb_4bit_use_double_quant", false)) {
    settings.require_default("load_in_8bit", "false");
    settings.choice("bnb_4bit_quant_type", {"nf4", "fp4"});
  }

  Weight take(Stock& stock, const Wanted& wanted) const override {
    const auto [name, rows, columns, stacked] = wanted;
    wanted.require_single();
    wanted.require_whole_runs(columns, Format::of<Nf4>());
    const Config state = take_state(stock, wanted);
    const size_t block = state.count("blocksize", 64);
    const size_t sharing_rows = block / std::gcd(block, columns);
    if (!std::has_single_bit(block) || block < run_values || rows % sharing_rows != 0)
      fail("tensor ", name, " has blocks of ", block,
           " values, which Noria does not implement for its shape");
    if (state.has("shape") && state.indices("shape") != Shape{rows, columns})
      state.refuse("shape", concat("but config.json implies [", rows, ",", columns, "]"));
    state.require_default("nested_blocksize", concat(Nf4::nested_blocks));
    const bool nested = stock.is_assumed() ? usually_nested_ : state.has("nested_blocksize");
    const size_t blocks = rows * columns / block;

    // The same bytes may be stored as any type.
    const StoredTensor* stored = stock.find(name);
    const std::string type = stored != nullptr ? stored->type : "U8";
    const size_t per_value = type == "F32" ? 8 : type == "BF16" || type == "F16" ? 4 : 2;
    const StoredTensor codes =
        stock.take(name, {rows * columns / per_value, 1}, {"U8", "I8", "BF16", "F16", "F32"});
    const StoredTensor scales = stock.take(name + ".absmax", {blocks}, {nested ? "U8" : "F32"});
    const Pitch pitch{sharing_rows * columns / block * (nested ? 1 : sizeof(float)),
                      static_cast<uint32_t>(sharing_rows)};
    Weight weight{Format::of<Nf4>(),
                  Layout::output_major,
                  rows,
                  columns,
                  {{codes.file, codes.offset, {columns / 2}}, {scales.file, scales.offset, pitch}}};
    weight.packing.block_shift = static_cast<uint8_t>(std::countr_zero(block));
    weight.packing.offset = static_cast<float>(state.number("nested_offset", 0));
    const auto add_floats = [&](const std::string& tensor, size_t count) {
      const StoredTensor floats = stock.take(tensor, {count}, {"F32"});
      weight.extents.push_back({floats.file, floats.offset, {count * sizeof(float), Pitch::all_rows}});
    };
    add_floats(name + ".quant_map", 16);
    if (nested) add_floats(name + ".nested_absmax", divide_up(blocks, Nf4::nested_blocks));
    if (nested) add_floats(name + ".nested_quant_map", 256);
    return weight;
  }

 private:
  bool is_stored(const Stock& stock, const Wanted& wanted) const override {
    return stock.find(wanted.name + ".absmax") != nullptr;
  }

  // JSON text, in a tensor of bytes.
  static Config take_state(Stock& stock, const Wanted& wanted) {
    constexpr size_t longest = 4 * KiB;
    const std::string prefix = wanted.name + ".quant_state.bitsandbytes__";
    const std::string name = prefix + (stock.find(prefix + "fp4") != nullptr ? "fp4" : "nf4");
    const StoredTensor* stored = stock.find(name);
    const StoredTensor state =
        stock.take(name, {stored != nullptr ? std::min(stored->bytes, longest) : 0}, {"U8"});
    if (!state.file) return Config::parse("{}", name);
    std::string text(state.bytes, '\0');
    state.file->read(state.offset, text.size(), text.data());
    return Config::parse(text, concat(state.file->name(), ": tensor ", name));
  }

  bool usually_nested_;
};

}  // namespace

std::unique_ptr<Quantisation> bitsandbytes_quantisation(const Config& settings) {
  return std::make_unique<BitsAndBytes>(settings);
}

}  // namespace noria
