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
    fail("config.json gives ", shape.value_heads, " linear value heads, which does not suit its ",
         shape.key_heads, " key heads");
  return shape;
}

}  // namespace

void add_delta_net(Builder& builder, bool grouped) {
  const RecurrentShape shape = read_shape(builder);
  const std::string prefix = builder.in_layer("linear_attn.");
  const size_t hidden = builder.model.hidden;
  const size_t channels = shape.key_heads * shape.channels();
  const size_t values = shape.value_heads * shape.value_size;
  const auto input = [&](const char* name, size_t outputs) {
    return builder.linear(prefix + name, outputs, hidden);
  };
  builder.config.choice("hidden_act", {"silu", "swish"});
  builder.config.choice("output_gate_type", {"silu", "swish"});

  DeltaNet& net = builder.layer().mixer.emplace<DeltaNet>();
  net.shape = shape;
  if (grouped) {
    const size_t own_values = shape.group() * shape.value_size;
    net.input = {input("in_proj_qkvz", channels + values), input("in_proj_ba", 2 * shape.value_heads)};
    net.input[0].interleaved = {shape.key_size, shape.key_size, own_values, own_values};
    net.input[1].interleaved = {shape.group(), shape.group()};
  } else {
    net.input = {input("in_proj_qkv", channels), input("in_proj_z", values),
                 input("in_proj_b", shape.value_heads), input("in_proj_a", shape.value_heads)};
  }
  net.convolution = builder.vector(prefix + "conv1d.weight", {channels, 1, shape.kernel},
                                   [=](const Vector::Values& stored) {
                                     Vector::Values by_tap(stored.size());
                                     for (size_t i = 0; i < stored.size(); ++i)
                                       by_tap[i % shape.kernel * channels + i / shape.kernel] = stored[i];
                                     return by_tap;
                                   });
  net.step_bias = builder.vector(prefix + "dt_bias", {shape.value_heads});
  net.rates = builder.vector(prefix + "A_log", {shape.value_heads}, [](Vector::Values logarithms) {
    for (float& value : logarithms) value = -std::exp(value);
    return logarithms;
  });
  net.norm = {NormKind::rms, builder.epsilon, builder.vector(prefix + "norm.weight", {shape.value_size})};
  builder.layer().mixer_output = {builder.linear(prefix + "out_proj", hidden, values)};
}

}  // namespace noria
