#include "model/parts/delta_net.h"

#include <cmath>

namespace noria {
namespace {

RecurrentShape read_shape(const Builder& builder) {
  constexpr size_t longest_kernel = 16;
  const Config& config = builder.config;
  const RecurrentShape shape{
      .key_heads = builder.width("linear_num_key_heads", 16),
      .value_heads = builder.width("linear_num_value_heads", 32),
      .key_size = config.count("linear_key_head_dim", 128, RecurrentShape::largest_head),
      .value_size = config.count("linear_value_head_dim", 128, RecurrentShape::largest_head),
      .kernel = config.count("linear_conv_kernel_dim", 4, longest_kernel),
  };
  if (shape.value_heads % shape.key_heads != 0 || shape.channels() > RecurrentShape::most_channels)
    fail(config.file(), " gives ", shape.value_heads, " linear value heads, which does not suit its ",
         shape.key_heads, " key heads");
  return shape;
}

Projection add_input(Builder& builder, const std::string& prefix, const RecurrentShape& shape, bool grouped) {
  const auto has = [&](const char* name) {
    return builder.catalogue.has(prefix + builder.names(name) + ".weight");
  };
  Projection input;
  const auto add = [&](const char* name, size_t outputs, std::vector<size_t> interleaved = {}) {
    input.push_back(builder.linear(prefix + builder.names(name), outputs, builder.model.hidden));
    input.back().interleaved = std::move(interleaved);
  };
  const size_t channels = shape.key_heads * shape.channels();
  const size_t values = shape.value_heads * shape.value_size;
  const size_t own_values = shape.group() * shape.value_size;
  if (grouped && !has("in_proj_qkv")) {
    add("in_proj_qkvz", channels + values, {shape.key_size, shape.key_size, own_values, own_values});
  } else if (has("in_proj_qkv_z")) {
    add("in_proj_qkv_z", channels + values);
  } else {
    add("in_proj_qkv", channels);
    add("in_proj_z", values);
  }
  if (grouped) {
    add("in_proj_ba", 2 * shape.value_heads, {shape.group(), shape.group()});
  } else if (has("in_proj_b_a")) {
    add("in_proj_b_a", 2 * shape.value_heads);
  } else {
    add("in_proj_b", shape.value_heads);
    add("in_proj_a", shape.value_heads);
  }
  return input;
}

// It is stored by channel, and used by tap.
WeightId add_convolution(Builder& builder, const std::string& name, const DeltaNet& net) {
  const size_t channels = net.shape.key_heads * net.shape.channels();
  const size_t taps = net.shape.kernel;
  const size_t width = net.key_width();
  const size_t copied = net.copied_columns();
  const size_t copies = net.key_copies;
  const Weight stored = builder.catalogue.vector(name, {channels - copied, 1, taps});
  return builder.add_vector({channels * taps, stored, [=](const Vector::Values& values) {
                               Vector::Values by_tap(values.size());
                               for (size_t channel = 0; channel < channels; ++channel) {
                                 const size_t part = channel / (copies * width);
                                 const size_t source =
                                     part < 2 ? part * width + channel % width : channel - copied;
                                 for (size_t tap = 0; tap < taps; ++tap)
                                   by_tap[tap * channels + channel] = values[source * taps + tap];
                               }
                               return by_tap;
                             }});
}

Vector::Values rates_of(Vector::Values logarithms) {
  for (float& value : logarithms) value = -std::exp(value);
  return logarithms;
}

}  // namespace

void add_delta_net(Builder& builder, bool grouped) {
  const RecurrentShape shape = read_shape(builder);
  const Names& names = builder.names;
  const std::string prefix = builder.in_layer(names("linear_attn."));
  builder.config.choice("hidden_act", {"silu", "swish"});
  builder.config.choice("output_gate_type", {"silu", "swish"});

  DeltaNet& net = builder.layer().mixer.emplace<DeltaNet>();
  net.shape = shape;
  // A GGUF of Qwen3.5 has its value heads reordered.
  if (builder.is_gguf() && !grouped) {
    net.key_copies = shape.group();
    net.shape.key_heads = shape.value_heads;
  }
  net.input = add_input(builder, prefix, shape, grouped);
  net.convolution = add_convolution(builder, prefix + names("conv1d.weight"), net);
  net.step_bias = builder.vector(prefix + names("dt_bias"), {shape.value_heads});
  // A GGUF has the rates themselves.
  net.rates =
      builder.vector(prefix + names("A_log"), {shape.value_heads}, builder.is_gguf() ? nullptr : rates_of);
  net.norm = {NormKind::rms, builder.epsilon,
              builder.vector(prefix + names("norm.weight"), {shape.value_size})};
  builder.layer().mixer_output = {
      builder.linear(prefix + names("out_proj"), builder.model.hidden, shape.value_heads * shape.value_size)};
}

}  // namespace noria
