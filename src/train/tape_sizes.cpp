// The most that a TapedPass and the loss put on the tape, from shapes alone.

#include "train/tape.h"

namespace noria {
namespace {

class LayerTally {
 public:
  LayerTally(const Architecture& model, const Layer& layer) : model_(model) {
    keep(model.hidden,
         1 + (layer.after_mixer ? 1 : 0) + (layer.mlp_norm ? 1 : 0) + (layer.after_mlp ? 1 : 0));
    std::visit([&](const auto& mixer) { this->count(mixer); }, layer.mixer);
    count(layer.mixer_output);
    if (layer.mlp) count(*layer.mlp);
    if (layer.experts) count(*layer.experts);
  }

  size_t saved = 0;
  size_t adapter = 0;

 private:
  void keep(size_t columns, size_t times = 1) { saved += times * stride_for(columns); }

  void count_adapter(const LowRank& extra, size_t inputs, size_t outputs, size_t times = 1) {
    keep(extra.rank, times);
    adapter += times * extra.rank * (stride_for(inputs) + stride_for(outputs));
  }

  void count(const Projection& projection) {
    bool is_adapted = false;
    for (const Linear& linear : projection) {
      if (!linear.low_rank) continue;
      is_adapted = true;
      count_adapter(*linear.low_rank, model_.inputs(projection), model_.matrix(linear).outputs());
    }
    if (is_adapted) keep(model_.inputs(projection));
  }

  void count(const Mlp& mlp, size_t times = 1) {
    count(mlp.input);
    count(mlp.output);
    keep(model_.inputs(mlp.output), 2 * times);
  }

  void count(const Experts& experts) {
    const size_t chosen = experts.routing.chosen;
    count(experts.router);
    keep(model_.outputs(experts.router));
    count(experts.routed.front(), chosen);
    keep(2, 2 * chosen);
    keep(2 * (chosen + 1), 2);
  }

  void count(const Attention& attention) {
    const AttentionShape& shape = attention.shape;
    count(attention.qkv);
    keep(shape.heads * shape.head_size, 1 + (attention.query_norm ? 1 : 0) + (attention.gated ? 2 : 0));
    keep(shape.kv_heads * shape.head_size, attention.key_norm ? 3 : 2);
    keep(2);
  }

  void count(const LatentAttention& attention) {
    const AttentionShape& shape = attention.shape;
    for (const Projection* part : {&attention.latent, &attention.query_bottleneck, &attention.query})
      count(*part);
    for (const size_t columns :
         {shape.latent, model_.outputs(attention.query_bottleneck), shape.head_size,
          shape.heads * shape.head_size, shape.heads * shape.latent, shape.heads * attention.plain_size})
      keep(columns);
    if (!attention.expansion.low_rank) return;
    keep(attention.plain_size, shape.heads);
    keep(shape.latent, shape.heads);
    for (const size_t size : {attention.plain_size, attention.value_size})
      count_adapter(*attention.expansion.low_rank, shape.latent, size, shape.heads);
  }

  void count(const DeltaNet& net) {
    count(net.input);
    keep(net.shape.key_heads * net.shape.channels());
    keep(net.shape.value_heads, 2);
    keep(net.shape.value_heads * net.shape.value_size, 3);
  }

  const Architecture& model_;
};

}  // namespace

Tape::Sizes::Sizes(const Architecture& model, size_t longest, unsigned threads)
    : saved_floats(2 * line_floats + stride_for(model.hidden) +
                   2 * stride_for(std::min(model.vocabulary, Tiling::most_rows))),
      attention_floats(AttentionBack::room_floats(longest, threads)) {
  for (const Layer& layer : model.layers) {
    const LayerTally tally(model, layer);
    saved_floats = std::max(saved_floats, tally.saved);
    adapter_floats = std::max(adapter_floats, tally.adapter);
    if (const auto* net = std::get_if<DeltaNet>(&layer.mixer))
      attention_floats =
          std::max(attention_floats, net->shape.key_heads * RecurrenceBack::head_floats(net->shape, longest));
  }
  for (const auto* matrices : {&model.matrices.dense, &model.matrices.experts}) {
    for (const Weight& matrix : *matrices) {
      const size_t most = matrix.layout == Layout::output_major ? Tiling::most_rows : SIZE_MAX;
      operand_columns = std::max(operand_columns, std::min(matrix.outputs(), most));
    }
  }
}

size_t Tape::Sizes::row_bytes(const Architecture& model) const {
  return Workspace::row_bytes(model, operand_columns) + saved_floats * sizeof(float);
}

size_t Tape::Sizes::fixed_bytes(const Architecture& model) const {
  return Workspace::fixed_bytes(model) + Workspace::row_bytes(model) +
         (adapter_floats + attention_floats) * sizeof(float);
}

}  // namespace noria
