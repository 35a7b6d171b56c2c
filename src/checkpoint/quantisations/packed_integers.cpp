#include <algorithm>

#include "checkpoint/quantisation.h"

namespace noria {
namespace {

// compressed-tensors' pack-quantized. Its groups of modules may differ, so a matrix has the first scheme that
// its stored shapes fit.
class PackedQuantisation final : public Quantisation {
 public:
  explicit PackedQuantisation(const Config& settings) : Quantisation(settings) {
    const Config groups = settings.object("config_groups");
    for (const std::string& name : groups.keys()) {
      groups.object(name).require_default("format", R"("pack-quantized")");
      const Config weights = groups.object(name).object("weights");
      weights.require_default("type", R"("int")");
      const size_t bits = weights.count("num_bits");
      if (bits != 2 && bits != 4 && bits != 8) weights.refuse("num_bits");
      const bool grouped = weights.choice("strategy", {"group", "channel"}) == "group";
      const size_t size = grouped ? weights.count("group_size") : Scales::all_columns;
      if (size % run_values != 0) weights.refuse("group_size", concat("not a multiple of ", run_values));
      schemes_.push_back({static_cast<uint8_t>(bits), static_cast<uint32_t>(size),
                          !weights.flag("symmetric", true),
                          grouped && weights.is_one_of("actorder", R"(["group", "dynamic", true])")});
    }
    if (schemes_.empty()) settings.refuse("format", "but there are no config_groups");
  }

  Weight take(Stock& stock, const Wanted& wanted) const override {
    const auto [name, rows, columns, stacked] = wanted;
    wanted.require_single();
    wanted.require_whole_runs(columns, Format::of<PackedIntegers>());
    const auto fitting = std::find_if(schemes_.begin(), schemes_.end(),
                                      [&](const Scheme& scheme) { return scheme.fits(stock, wanted); });
    const Scheme scheme = fitting == schemes_.end() ? schemes_.front() : *fitting;
    const size_t groups = divide_up(columns, scheme.group_size);

    Weight weight{Format::of<PackedIntegers>(),
                  Layout::output_major,
                  rows,
                  columns,
                  {stock.take_words(name + "_packed", {rows, columns * scheme.bits / 32})}};
    weight.extents.push_back(stock.take_scales(name + "_scale", {rows, groups}, weight.scales.type));
    weight.scales.columns = scheme.group_size;
    weight.packing = {
        .bits = scheme.bits, .has_zeros = scheme.has_zeros, .groups = static_cast<uint32_t>(groups)};
    if (scheme.has_zeros) {
      weight.extents.push_back(
          stock.take_words(name + "_zero_point", {divide_up(rows * scheme.bits, 32), groups}));
      weight.extents.back().pitch.rows_per_stride = 32 / scheme.bits;
    }
    if (const auto order = stock.take_order(name + "_g_idx", columns, scheme.group_size, scheme.has_order)) {
      weight.packing.has_order = true;
      weight.extents.push_back({order->file, order->offset, {order->bytes, Pitch::all_rows}});
    }
    if (scheme.bits == 4 && !weight.packing.has_order) weight.format = Format::of<PackedNibbles>();
    stock.skip(name + "_shape");
    skip_activation_scales(stock, wanted);
    return weight;
  }

 private:
  struct Scheme {
    uint8_t bits;
    uint32_t group_size;
    bool has_zeros;
    bool has_order;

    bool fits(const Stock& stock, const Wanted& wanted) const {
      const auto is = [&](const char* suffix, size_t columns) {
        const StoredTensor* stored = stock.find(wanted.name + suffix);
        return stored != nullptr && stored->shape == Shape{wanted.rows, columns};
      };
      return is("_packed", wanted.columns * bits / 32) &&
             is("_scale", divide_up(wanted.columns, group_size)) &&
             has_zeros == (stock.find(wanted.name + "_zero_point") != nullptr);
    }
  };

  bool is_stored(const Stock& stock, const Wanted& wanted) const override {
    return stock.find(wanted.name + "_packed") != nullptr;
  }

  std::vector<Scheme> schemes_;
};

}  // namespace

std::unique_ptr<Quantisation> packed_quantisation(const Config& settings) {
  return std::make_unique<PackedQuantisation>(settings);
}

}  // namespace noria
