#include <algorithm>

#include "checkpoint/quantisation.h"

namespace noria {
namespace {

// GPTQ and AWQ name their tensors alike, and pack them along different axes.
class GroupedQuantisation : public Quantisation {
 protected:
  GroupedQuantisation(const Config& settings, const std::string& group_key) : Quantisation(settings) {
    if (settings.number(group_key, 128) != -1) group_size_ = settings.count(group_key, 128);
  }

  // A weight with its scales and zero points, and room for its codes.
  Weight take_groups(Stock& stock, const Wanted& wanted, Format format, uint8_t bits) const {
    const size_t outputs = wanted.rows;
    const size_t inputs = wanted.columns;
    wanted.require_single();
    wanted.require_whole_runs(outputs, format);
    // Some models give each module its own settings.
    size_t size = std::min(group_size_, inputs);
    const StoredTensor* stored = stock.find(wanted.beside("scales"));
    if (stored != nullptr && stored->shape.size() == 2 && stored->shape[0] > 0 &&
        inputs % stored->shape[0] == 0 && stored->shape[0] != divide_up(inputs, size)) {
      size = inputs / stored->shape[0];
    }
    const size_t groups = divide_up(inputs, size);
    Weight weight{format, Layout::input_major, inputs, outputs, {{}}};
    weight.packing = {.bits = bits, .has_zeros = true, .groups = static_cast<uint32_t>(groups)};
    weight.extents.push_back(
        stock.take_scales(wanted.beside("scales"), {groups, outputs}, weight.scales.type));
    weight.extents.push_back(stock.take_words(wanted.beside("qzeros"), {groups, outputs * bits / 32}));
    weight.extents[1].pitch.rows_per_stride = weight.extents[2].pitch.rows_per_stride =
        static_cast<uint32_t>(size);
    return weight;
  }

  static bool has_whole_runs(const Weight& weight) {
    return weight.extents[1].pitch.rows_per_stride % run_values == 0;
  }

 private:
  bool can_hold(const Wanted& wanted) const override {
    return wanted.rows % run_values == 0 && wanted.columns % run_values == 0;
  }

  bool is_stored(const Stock& stock, const Wanted& wanted) const override {
    return stock.find(wanted.beside("qweight")) != nullptr;
  }

  size_t group_size_ = SIZE_MAX;
};

class GptqQuantisation final : public GroupedQuantisation {
 public:
  explicit GptqQuantisation(const Config& settings)
      : GroupedQuantisation(settings, "group_size"), bits_(settings.count("bits")) {
    if (!is_known(bits_)) settings.refuse("bits");
    for (const char* key : {"is_marlin_format", "lm_head"}) settings.require_default(key, "false");
    settings.require_default("rotation");
    expects_order_ = settings.flag("desc_act", false) && !settings.flag("static_groups", false);
    settings.require_default("pack_dtype", R"("int32")");
    for (const char* key : {"format", "checkpoint_format"}) {
      if (settings.has(key)) zeros_less_one_ = settings.choice(key, {"gptq", "gptq_v2"}) == "gptq";
    }
  }

  Weight take(Stock& stock, const Wanted& wanted) const override {
    const size_t inputs = wanted.columns;
    wanted.require_whole_runs(inputs, Format::of<Gptq>());
    const StoredTensor* stored = stock.find(wanted.beside("qweight"));
    const size_t own_bits =
        stored != nullptr && !stored->shape.empty() ? stored->shape[0] / (inputs / 32) : 0;
    const auto bits = static_cast<uint8_t>(is_known(own_bits) ? own_bits : bits_);
    Weight weight = take_groups(stock, wanted, Format::of<Gptq>(), bits);
    weight.packing.zeros_less_one = zeros_less_one_;
    weight.extents[0] = stock.take_words(wanted.beside("qweight"), {inputs / 32 * bits, wanted.rows});
    weight.extents[0].pitch = {weight.extents[0].pitch.stride * bits, 32};

    const auto order = stock.take_order(wanted.beside("g_idx"), inputs,
                                        weight.extents[1].pitch.rows_per_stride, expects_order_);
    if (!order && bits == 4 && has_whole_runs(weight)) weight.format = Format::of<GptqNibbles>();
    if (!order) return weight;
    // Any input may then be in any group.
    weight.packing.has_order = true;
    for (const size_t plane : {1, 2})
      weight.extents[plane].pitch = {weight.extents[plane].pitch.stride * weight.packing.groups,
                                     Pitch::all_rows};
    weight.extents.push_back({order->file, order->offset, {sizeof(uint32_t)}});
    return weight;
  }

  bool pads_biases() const override { return true; }

 private:
  static bool is_known(size_t bits) { return bits == 8 || (bits >= 2 && bits <= 4); }

  size_t bits_;
  bool expects_order_ = false;
  bool zeros_less_one_ = true;
};

class AwqQuantisation final : public GroupedQuantisation {
 public:
  explicit AwqQuantisation(const Config& settings)
      : GroupedQuantisation(settings, settings.has("q_group_size") ? "q_group_size" : "group_size") {
    for (const char* key : {"bits", "w_bit"}) settings.require_default(key, "4");
    for (const char* key : {"version", "format"}) settings.choice(key, {"gemm", "GEMM"});
    settings.require_default("zero_point", "true");
    if (settings.text("backend", "") == "llm-awq") settings.refuse("backend");
  }

  Weight take(Stock& stock, const Wanted& wanted) const override {
    Weight weight = take_groups(stock, wanted, Format::of<Awq>(), 4);
    wanted.require_whole_runs(wanted.columns, weight.format);
    wanted.require_whole_runs(weight.extents[1].pitch.rows_per_stride, weight.format);
    weight.extents[0] = stock.take_words(wanted.beside("qweight"), {wanted.columns, wanted.rows / 8});
    return weight;
  }
};

}  // namespace

std::unique_ptr<Quantisation> gptq_quantisation(const Config& settings) {
  return std::make_unique<GptqQuantisation>(settings);
}

std::unique_ptr<Quantisation> awq_quantisation(const Config& settings) {
  return std::make_unique<AwqQuantisation>(settings);
}

}  // namespace noria
