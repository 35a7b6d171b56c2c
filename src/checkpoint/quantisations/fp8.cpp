#include <algorithm>

#include "checkpoint/quantisation.h"

namespace noria {
namespace {

// FP8 values with a scale for each block, for each row, or for the whole matrix.
class Fp8Quantisation final : public Quantisation {
 public:
  explicit Fp8Quantisation(const Config& settings) : Quantisation(settings) {
    settings.require_default("fmt", R"("e4m3")");
    read_block(settings, "weight_block_size");
    if (settings.text("quant_method") == "fp8") {
      usual_suffix_ = "_scale_inv";
      if (!settings.names("weight_block_size")) block_ = {128, 128};
    }
    const Config groups = settings.object("config_groups");
    for (const std::string& group : groups.keys()) {
      const Config weights = groups.object(group).object("weights");
      weights.require_default("num_bits", "8");
      weights.require_default("type", R"("float")");
      weights.require_default("symmetric", "true");
      weights.choice("strategy", {"channel", "tensor", "block"});
      read_block(weights, "block_structure");
    }
  }

  Weight take(Stock& stock, const Wanted& wanted) const override {
    const StoredTensor values =
        stock.take(wanted.name, wanted.each({wanted.rows, wanted.columns}), {"F8_E4M3"});
    Weight weight{Format::of<Fp8>(),
                  Layout::output_major,
                  wanted.rows,
                  wanted.columns,
                  {{values.file, values.offset, {wanted.columns}}}};
    std::string name = wanted.name + usual_suffix_;
    for (const char* suffix : {"_scale", "_scale_inv"}) {
      if (stock.find(wanted.name + suffix) != nullptr) name = wanted.name + suffix;
    }
    const StoredTensor* stored = stock.find(name);
    const auto is = [&](const Shape& shape) {
      return stored != nullptr && stored->shape == wanted.each(shape);
    };
    Shape block{1, Scales::all_columns};
    if (is({}) || is({1}) || is({1, 1})) {
      block[0] = Pitch::all_rows;
    } else if (!block_.empty() && !is({wanted.rows, 1})) {
      block = block_;
    }
    const Shape grid{divide_up(wanted.rows, block[0]), divide_up(wanted.columns, block[1])};
    const bool flat = grid[1] == 1 && (is({grid[0]}) || is({}));
    Extent scales =
        stock.take_scales(name, flat ? stored->shape : wanted.each(grid), weight.scales.type, true);
    scales.pitch = {grid[1] * weight.scales.value_bytes(), static_cast<uint32_t>(block[0])};
    weight.scales.columns = static_cast<uint32_t>(block[1]);
    weight.extents.push_back(std::move(scales));

    skip_activation_scales(stock, wanted);
    return weight;
  }

 private:
  bool can_hold(const Wanted& /*wanted*/) const override { return true; }

  bool is_stored(const Stock& stock, const Wanted& wanted) const override {
    const StoredTensor* values = stock.find(wanted.name);
    return values != nullptr && values->type == "F8_E4M3";
  }

  void read_block(const Config& settings, const std::string& key) {
    if (!settings.has(key)) return;
    const Shape block = settings.indices(key);
    if (block.size() != 2 || block[0] == 0 || block[1] == 0 || block[1] % run_values != 0)
      settings.refuse(key, concat("not a number of rows and a multiple of ", run_values, " columns"));
    if (!block_.empty() && block != block_) settings.refuse(key, "which differs from another group's");
    block_ = block;
  }

  Shape block_;
  std::string usual_suffix_ = "_scale";
};

}  // namespace

std::unique_ptr<Quantisation> fp8_quantisation(const Config& settings) {
  return std::make_unique<Fp8Quantisation>(settings);
}

}  // namespace noria
