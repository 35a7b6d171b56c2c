// The parts of a layer that bring in earlier tokens.

#include <utility>

#include "model/pass.h"

namespace noria {
namespace {

// Hands out a matrix's columns from left to right.
struct Columns {
  Matrix matrix;
  size_t taken = 0;

  Matrix take(size_t count) { return matrix.column_range(std::exchange(taken, taken + count), count); }
};

void attend(Pass& pass, const AttentionShape& shape, size_t layer, const AttentionInput& input,
            Matrix output) {
  pass.attend(shape, layer, input, output);
  pass.operations += pass.attention_operations(shape);
}

void scale_by_position(Pass& pass, Matrix queries) {
  std::vector<Pick> picks;
  for (const Row& row : pass.tokens)
    picks.push_back({static_cast<uint32_t>(picks.size()), pass.model.query_scale(row.position)});
  pass.mix_rows(queries, std::move(picks), queries);
}

enum class Side { keys, values };

// Like the expansion itself, its adapter takes each head's query back to the latent, or its result forward.
void adapt_expansion(Pass& pass, const LatentAttention& parts, Side side, Heads input, Heads output) {
  const std::optional<LowRank>& extra = parts.expansion.low_rank;
  if (!extra) return;
  const Matrix down = pass.vectors.folded(extra->down, extra->rank);
  const Heads up =
      Heads::of(pass.vectors.folded(extra->up, extra->rank), parts.plain_size + parts.value_size);
  for (size_t head = 0; head < up.count; ++head) {
    if (side == Side::keys) {
      pass.adapt(input[head], up[head].column_range(0, parts.plain_size), down, extra->scale, output[head]);
    } else {
      pass.adapt(input[head], down, up[head].column_range(parts.plain_size, parts.value_size), extra->scale,
                 output[head]);
    }
  }
}

// They start in the last two of their places.
void repeat_queries_and_keys(Pass& pass, const DeltaNet& parts, Matrix channels) {
  const size_t width = parts.key_width();
  const size_t copies = parts.key_copies;
  const auto repeat = [&](size_t source, size_t first, size_t count) {
    pass.move_heads({channels.column_range(source * width, width), count, 0},
                    Heads::of(channels.column_range(first * width, count * width), width));
  };
  repeat(2 * copies - 2, 0, copies);
  repeat(2 * copies - 1, copies, copies - 1);
}

}  // namespace

void mix(Pass& pass, const Attention& parts, size_t layer) {
  const Workspace& room = pass.workspace;
  const AttentionShape& shape = parts.shape;
  Columns columns{pass.project(parts.qkv, pass.active(room.normed, pass.model.hidden), room.wide)};
  const Matrix queries = columns.take(shape.heads * shape.head_size);
  const Matrix gates = columns.take(parts.gated ? queries.columns : 0);
  const Matrix keys = columns.take(shape.kv_heads * shape.head_size);
  const Matrix values = columns.take(keys.columns);

  const auto prepare = [&](Matrix matrix, const std::optional<Norm>& norm) {
    const Heads heads = Heads::of(matrix, shape.head_size);
    if (norm && !parts.norms_follow_rope) pass.norm(*norm, heads, heads);
    if (parts.rope) pass.rotate(heads, *parts.rope);
    if (norm && parts.norms_follow_rope) pass.norm(*norm, heads, heads);
  };
  prepare(queries, parts.query_norm);
  prepare(keys, parts.key_norm);
  if (parts.scales_queries) scale_by_position(pass, queries);

  const Matrix mixed = pass.active(room.mixed, queries.columns);
  attend(pass, shape, layer, {queries, keys, values, pass.vectors[parts.sinks], pass.vectors[parts.slopes]},
         mixed);
  if (parts.gated) pass.activate(gates, {Activation::Kind::sigmoid}, mixed, mixed);
}

void mix(Pass& pass, const LatentAttention& parts, size_t layer) {
  const Workspace& room = pass.workspace;
  const AttentionShape& shape = parts.shape;
  const size_t turned_size = shape.head_size - shape.latent;
  Columns columns{pass.active(room.wide, (shape.heads + 1) * shape.head_size)};
  const Matrix queries = columns.take(shape.heads * shape.head_size);
  const Heads query_heads = Heads::of(queries, shape.head_size);

  Matrix input = pass.active(room.normed, pass.model.hidden);
  const Matrix keys = pass.project(parts.latent, input, columns.take(shape.head_size));
  pass.norm(parts.latent_norm, keys.column_range(0, shape.latent), keys.column_range(0, shape.latent));
  if (!parts.query_bottleneck.empty()) {
    input = pass.project(parts.query_bottleneck, input, room.mixed);
    pass.norm(parts.query_norm, input, input);
  }
  const Heads asked = Heads::of(pass.project(parts.query, input, room.spare), parts.plain_size + turned_size);
  pass.move_heads(asked.column_range(parts.plain_size, turned_size),
                  query_heads.column_range(shape.latent, turned_size));
  pass.rotate(Heads::of(columns.matrix, shape.head_size).column_range(shape.latent, turned_size), 0);

  const auto lease = [&](const Linear& linear) {
    return pass.lease(linear, pass.tiles_of(linear).front(), pass.rows);
  };
  const size_t key_rows = parts.transposed_keys ? 0 : parts.plain_size;
  const size_t step = key_rows + parts.value_size;
  const Heads plain = asked.column_range(0, parts.plain_size);
  const Heads absorbed = query_heads.column_range(0, shape.latent);
  if (const auto& turned = parts.transposed_keys)
    pass.multiply_heads(plain, *turned, lease(*turned), {0, shape.latent, shape.latent, false}, absorbed);
  Tile expansion = lease(parts.expansion);
  if (key_rows > 0)
    pass.multiply_heads(plain, parts.expansion, expansion, {0, key_rows, step, true}, absorbed);
  adapt_expansion(pass, parts, Side::keys, plain, absorbed);
  const Matrix attended = pass.active(room.spare, shape.heads * shape.latent);
  attend(pass, shape, layer, {queries, keys, {}}, attended);
  const Heads latents = Heads::of(attended, shape.latent);
  const Heads values = Heads::of(pass.active(room.mixed, shape.heads * parts.value_size), parts.value_size);
  pass.multiply_heads(latents, parts.expansion, std::move(expansion),
                      {key_rows, parts.value_size, step, false}, values);
  adapt_expansion(pass, parts, Side::values, latents, values);
}

void mix(Pass& pass, const DeltaNet& parts, size_t layer) {
  const Workspace& room = pass.workspace;
  const RecurrentShape& shape = parts.shape;
  const Matrix mixed = pass.active(room.mixed, shape.value_heads * shape.value_size);
  const size_t projected = pass.model.outputs(parts.input);
  Columns columns{pass.active(room.wide, parts.copied_columns() + projected)};
  pass.project(parts.input, pass.active(room.normed, pass.model.hidden),
               columns.matrix.column_range(parts.copied_columns(), projected));
  if (parts.key_copies > 1) repeat_queries_and_keys(pass, parts, columns.matrix);
  const Matrix channels = columns.take(shape.key_heads * shape.channels());
  const Matrix gates = columns.take(mixed.columns);
  const Matrix strengths = columns.take(shape.value_heads);
  const Matrix steps = columns.take(shape.value_heads);
  const Matrix convolution = pass.vectors.folded(parts.convolution, shape.kernel);

  pass.add(steps, pass.vectors[parts.step_bias]);
  pass.recur(shape, layer, {channels, strengths, steps, pass.vectors[parts.rates], convolution}, mixed);
  pass.norm(parts.norm, Heads::of(mixed, shape.value_size), Heads::of(mixed, shape.value_size));
  pass.activate(gates, {Activation::Kind::silu}, mixed, mixed);
  pass.operations += static_cast<double>(7 * pass.rows * mixed.columns * shape.key_size);
}

}  // namespace noria
