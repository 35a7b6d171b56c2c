#include "train/taped_pass.h"

namespace noria {

void TapedPass::go_back() {
  for (size_t i = used_.size(); i-- > 0;) {
    const Linear& linear = *used_[i];
    linear.routed ? store.experts().announce(linear.matrix, Homes::Claim::evict)
                  : tiles.announce(linear.matrix);
  }
  tape_.unwind({});
}

Matrix TapedPass::project(const Projection& projection, Matrix input, Matrix room) {
  in_projection_ = true;
  const Matrix output = Pass::project(projection, input, room);
  in_projection_ = false;
  projected_ = {};
  return output;
}

void TapedPass::multiply_whole(Matrix input, Operand& packed, const Linear& linear, Matrix output) {
  if (&linear != skipped_) Pass::multiply_whole(input, packed, linear, output);
  used_.push_back(&linear);
  tape_.record([this, &linear, leaving = tape_.gradient(input), arriving = tape_.gradient(output)] {
    for (const Tiling::Entry& tile : tiles_of(linear)) {
      backend.multiply_back(arriving.column_range(tile.first_output(), tile.part.outputs()),
                            lease(linear, tile, leaving.rows), tape_.operand(),
                            leaving.column_range(tile.first_input(), tile.part.inputs()));
    }
    tape_.clear(arriving);
  });
}

void TapedPass::adapt(Matrix input, Matrix first, Matrix second, float scale, Matrix output) {
  using Kind = FloatProduct::Kind;
  const Matrix seen = projected_ ? projected_ : tape_.save(input);
  if (in_projection_) projected_ = seen;
  Pass::adapt(input, first, second, scale, output);
  const Matrix between = workspace.low_rank.row_range(0, input.rows).column_range(0, first.rows);
  const Matrix first_gradient = tape_.adapter_gradient(first);
  const Matrix second_gradient = tape_.adapter_gradient(second);
  tape_.record([=, this, saved = tape_.save(between)] {
    const Matrix arriving = tape_.gradient(output);
    const Matrix passing = tape_.gradient(between);
    backend.multiply_floats({Kind::dots, arriving, second, passing, scale});
    backend.multiply_floats({Kind::add_turned, saved, arriving, second_gradient});
    backend.multiply_floats({Kind::add_turned, passing, seen, first_gradient});
    backend.multiply_floats({Kind::add, passing, first, tape_.gradient(input)});
  });
}

void TapedPass::add(Matrix sum, Matrix addend) {
  Pass::add(sum, addend);
  if (tape_.gradient(addend))
    tape_.record([=, this] { backend.add(tape_.gradient(addend), tape_.gradient(sum)); });
}

void TapedPass::norm(const Norm& parts, Heads input, Heads output) {
  const NormBack step{tape_.save(input),      parts.kind,           parts.epsilon, vectors[parts.scale],
                      tape_.gradient(output), tape_.gradient(input)};
  Pass::norm(parts, input, output);
  tape_.record([this, step] { backend.step_back(step); });
}

void TapedPass::activate(Matrix values, Activation activation, Matrix factors, Matrix output) {
  const ActivationBack step{tape_.save(values),     activation,
                            tape_.save(factors),    tape_.gradient(output),
                            tape_.gradient(values), tape_.gradient(factors)};
  Pass::activate(values, activation, factors, output);
  tape_.record([this, step] { backend.step_back(step); });
}

// The twin of the angles holds the opposite ones.
void TapedPass::rotate(Heads heads, size_t rope) {
  Pass::rotate(heads, rope);
  tape_.record([=, this] {
    backend.rotate(tape_.gradient(heads), model.ropes[rope].pairing, tape_.gradient(angles(rope)));
  });
}

void TapedPass::move_heads(Heads source, Heads destination) {
  Pass::move_heads(source, destination);
  tape_.record([=, this] {
    if (source.step > 0) backend.copy_heads(tape_.gradient(destination), tape_.gradient(source));
    for (size_t head = 0; source.step == 0 && head < source.count; ++head)
      backend.add(tape_.gradient(source.first), tape_.gradient(destination[head]));
    tape_.clear(tape_.gradient(destination));
  });
}

void TapedPass::multiply_heads(Heads input, const Linear& linear, Tile tile, HeadWeights weights,
                               Heads output) {
  Pass::multiply_heads(input, linear, std::move(tile), weights, output);
  used_.push_back(&linear);
  weights.backwards = !weights.backwards;
  tape_.record([=, this, &linear] {
    const size_t width = input.first.columns;
    const Heads added = Heads::of(tape_.take(input.first.rows, input.count * width), width);
    backend.multiply_heads(tape_.gradient(output), lease(linear, tiles_of(linear).front(), 0), weights,
                           added);
    for (size_t head = 0; head < input.count; ++head) backend.add(tape_.gradient(input[head]), added[head]);
    tape_.clear(tape_.gradient(output));
  });
}

void TapedPass::attend(const AttentionShape& shape, size_t layer, AttentionInput input, Matrix output) {
  MicroPass::attend(shape, layer, input, output);
  const Matrix keys = tape_.save(input.keys);
  const AttentionBack work{shape,
                           batch.lengths,
                           {tape_.save(input.queries), keys, input.values ? tape_.save(input.values) : keys,
                            input.sinks, input.slopes},
                           tape_.gradient(output),
                           {tape_.gradient(input.queries), tape_.gradient(input.keys),
                            tape_.gradient(input.values ? input.values : input.keys)},
                           tape_.attention_room()};
  tape_.record([this, work] {
    backend.attend_back(work);
    tape_.clear(work.output_gradient);
    operations += 2 * attention_operations(work.shape);
  });
}

void TapedPass::recur(const RecurrentShape& shape, size_t layer, const RecurrentInput& input, Matrix output) {
  MicroPass::recur(shape, layer, input, output);
  const RecurrentInput saved{tape_.save(input.channels), tape_.save(input.strengths), tape_.save(input.steps),
                             input.rates, input.convolution};
  const RecurrentInput gradients{
      tape_.gradient(input.channels), tape_.gradient(input.strengths), tape_.gradient(input.steps), {}, {}};
  tape_.record([=, this, arriving = tape_.gradient(output)] {
    size_t row = 0;
    for (const size_t length : batch.lengths) {
      backend.step_back(RecurrenceBack{shape, saved.row_range(row, length), arriving.row_range(row, length),
                                       gradients.row_range(row, length), tape_.attention_room()});
      row += length;
    }
    tape_.clear(arriving);
  });
}

MixBack TapedPass::mix_back(Matrix source, const std::vector<Pick>& picks, Matrix output) {
  std::vector<float> numbers;
  for (const Pick pick : picks) numbers.insert(numbers.end(), {static_cast<float>(pick.row), pick.factor});
  const MixBack step{tape_.take(output.rows, numbers.size() / output.rows), tape_.gradient(output),
                     tape_.gradient(source)};
  backend.upload(numbers, step.picks);
  return step;
}

void TapedPass::mix_rows(Matrix source, std::vector<Pick> picks, Matrix output) {
  tape_.record([=, this] { backend.step_back(mix_back(source, picks, output)); });
  Pass::mix_rows(source, std::move(picks), output);
}

void TapedPass::weigh_rows(Matrix source, std::vector<Pick> picks, Matrix output,
                           std::optional<size_t> expert) {
  tape_.record([=, this] {
    MixBack step = mix_back(source, picks, output);
    step.source = source;
    step.factor_gradients = tape_.take(output.rows, picks.size() / output.rows);
    backend.step_back(step);
    const Matrix found = backend.fetch(step.factor_gradients);
    for (size_t row = 0; row < found.rows; ++row) {
      if (expert) by_expert_[{picks[row].row, *expert}] = *found.row(row);
      if (!expert) by_pick_.emplace_back(found.row(row), found.row(row) + found.columns);
    }
  });
  Pass::weigh_rows(source, std::move(picks), output, expert);
}

void TapedPass::note_routing(const Experts& experts, Matrix logits) {
  tape_.record([this, &experts, logits, saved = tape_.save(logits)] {
    route_back(experts, saved, tape_.gradient(logits));
  });
}

void TapedPass::route_back(const Experts& experts, Matrix logits, Matrix gradient) {
  const Routing& routing = experts.routing;
  const size_t count = experts.routed.size();
  const Matrix host = backend.fetch(logits);
  std::vector<float> gradients(host.rows * host.columns);
  for (size_t row = 0; row < host.rows; ++row) {
    const std::span<const float> own(host.row(row), count);
    const std::span<float> own_gradients = std::span(gradients).subspan(row * host.columns, host.columns);
    const auto choices = routing.choose(own, vectors.on_host(experts.choice_bias));
    std::vector<float>& weight_gradients = by_pick_[row];
    for (size_t i = 0; routing.weighs_input && i < choices.size(); ++i)
      weight_gradients[i] = by_expert_.at({row, choices[i].expert});
    routing.differentiate(own, choices, weight_gradients, own_gradients);
    if (host.columns == count) continue;
    const float gate = host.row(row)[count];
    own_gradients[count] = weight_gradients.back() * sigmoid(gate) * sigmoid(-gate);
  }
  backend.upload(gradients, gradient);
}

}  // namespace noria
