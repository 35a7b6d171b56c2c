#include <bit>
#include <cmath>
#include <numeric>

#include "base/mapping.h"
#include "model/parts/attention.h"
#include "model/parts/mlp.h"

namespace noria {

namespace {

Vector::Values alibi_slopes(Vector::Values slopes) {
  const size_t power = std::bit_floor(slopes.size());
  for (size_t head = 0; head < slopes.size(); ++head) {
    const size_t steps = head < power ? 2 * (head + 1) : 2 * (head - power) + 1;
    slopes[head] = std::exp2(-4 * static_cast<float>(steps) / static_cast<float>(power));
  }
  return slopes;
}

Vector::Values inverse_row_lengths(const Weight& matrix) {
  const size_t step = divide_up(MiB, matrix.row_range(0, 1).bytes());
  Vector::Values inverses;
  std::vector<float> values(matrix.columns);
  const Mapping room(matrix.row_range(0, std::min(step, matrix.rows)).room() + matrix.row_range(0, 1).room());
  for (size_t first = 0; first < matrix.rows; first += step) {
    const WeightView rows = matrix.row_range(first, std::min(step, matrix.rows - first)).stream(room.data());
    for (size_t row = 0; row < rows.rows; ++row) {
      rows.decode_row(row, values.data());
      const float squares = std::transform_reduce(values.begin(), values.end(), values.begin(), 0.0F);
      inverses.push_back(1 / std::max(std::sqrt(squares), 1e-12F));
    }
  }
  return inverses;
}

}  // namespace

// No key tells the variants apart. The 13B models have ALiBi in place of RoPE, and Baichuan 2, with its
// larger vocabulary, scales each row of its head to unit length.
void describe_baichuan(Builder& builder) {
  const Config& config = builder.config;
  Architecture& model = builder.model;
  builder.names.qkv = "W_pack";
  builder.begin();
  const bool has_alibi = !config.has("max_position_embeddings") || model.hidden == 5120;
  const AttentionPlan attention = has_alibi ? AttentionPlan(builder) : AttentionPlan::with_rope(builder);
  std::optional<WeightId> slopes;
  if (has_alibi) {
    const size_t context = config.count("model_max_length", 4096);
    builder.set_context(context, context);
    slopes = builder.add_vector({attention.shape.heads, {}, alibi_slopes});
  }
  builder.for_each_layer([&](size_t) {
    add_attention(builder, attention).slopes = slopes;
    add_mlp(builder, builder.width("intermediate_size"));
  });
  builder.finish();
  if (model.vocabulary != 125696) return;
  model.logit_scales =
      builder.add_vector({model.vocabulary, {}, [head = model.matrix(model.head)](const Vector::Values&) {
                            return inverse_row_lengths(head);
                          }});
  model.vectors.back().on_host = true;
}

}  // namespace noria
