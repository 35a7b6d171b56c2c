#pragma once

#include <algorithm>
#include <variant>
#include <vector>

#include "backend/activation.h"
#include "backend/float_product.h"
#include "backend/kv.h"

// The steps that take gradients back through a back end's operations. Each uses up the gradient of the
// operation's output, leaving zeros, and then adds to those of its inputs. So they may share memory.
namespace noria {

struct NormBack {
  Heads input;
  NormKind kind;
  float epsilon;
  Matrix scale;
  Heads output_gradient;
  Heads input_gradient;

  constexpr Heads extent() const { return input; }
};

struct ActivationBack {
  Matrix values;
  Activation activation;
  Matrix factors;
  Matrix output_gradient;
  Matrix values_gradient;
  Matrix factors_gradient;  // It may be empty.

  constexpr Heads extent() const { return values; }
};

// No row of the source may be picked twice.
struct MixBack {
  Matrix picks;  // For each row of the output: each pick's row, then its factor.
  Matrix output_gradient;
  Matrix source_gradient;

  // Both or neither. The second is overwritten, and has a column for each pick.
  Matrix source{};
  Matrix factor_gradients{};

  constexpr Heads extent() const { return output_gradient; }
};

// Takes some columns of the logits into each row's running softmax. The label's own logit stays apart, since
// its share less 1 would lose its digits.
struct LogitShares {
  struct Row {
    float label = 0;
    float largest = -1e30F;
    float others = 0;  // The sum of exp(logit - largest).
    float logit = 0;   // The label's.
  };
  static constexpr size_t row_floats = sizeof(Row) / sizeof(float);

  Matrix logits;
  size_t first_token;
  Matrix rows;
  Matrix shares;  // Gets the terms of `others`. It may be `logits`.
  Matrix sums{};  // What earlier shares have weighed. It is rescaled as `largest` grows.

  constexpr Heads extent() const { return logits; }
};

// For one whole sequence. It leaves `output_gradient` as it is.
struct RecurrenceBack {
  // About the square root, which keeps the fewest states.
  static constexpr size_t block_for(size_t length) {
    size_t block = 1;
    while (block * block < length) ++block;
    return block;
  }

  // What `room` needs for each key head.
  static constexpr size_t head_floats(const RecurrentShape& shape, size_t length) {
    return 2 * length * shape.channels() + (2 * block_for(length) + 2) * shape.key_size * shape.value_size;
  }

  RecurrentShape shape;
  RecurrentInput input;
  Matrix output_gradient;
  RecurrentInput gradients;
  float* room;

  // Its "rows" are the key heads.
  constexpr Heads extent() const {
    return Matrix{nullptr, shape.key_heads, input.channels.rows * shape.state_floats()};
  }
};

// One that treats each head of each row by itself.
using RowStep = std::variant<NormBack, ActivationBack, MixBack, LogitShares, RecurrenceBack>;

// For whole sequences, whose rows lie back to back. It leaves `output_gradient` as it is.
struct AttentionBack {
  // The queries that one of the CPU's threads takes at a time, and a card.
  static constexpr size_t thread_queries = 64;
  static constexpr size_t card_queries = 512;

  static constexpr size_t room_floats(size_t longest, size_t threads) {
    return 2 * longest * std::max(threads * thread_queries, card_queries);
  }

  AttentionShape shape;
  std::vector<size_t> lengths;
  AttentionInput input;
  Matrix output_gradient;
  AttentionInput gradients;  // For a latent, the values are the start of the keys in both.
  float* room = nullptr;
};

// Turns the scores of some queries of one head into shares, and the shares' gradients into the scores'.
// Both matrices have a row for each key, and a column for each query.
struct SoftmaxBack {
  AttentionShape shape;
  size_t first_key;
  size_t first_query;
  const float* sink;
  const float* slope;
  Matrix scores;
  Matrix gradients;
};

// The work for one KV head of one sequence. run(step) does a FloatProduct or a SoftmaxBack.
template <class Run>
void attend_back(const AttentionBack& work, size_t first_row, size_t length, size_t kv_head, float* room,
                 size_t block, const Run& run) {
  using enum FloatProduct::Kind;
  const AttentionShape& shape = work.shape;
  const size_t group = shape.heads / shape.kv_heads;
  for (size_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
    for (size_t first = 0; first < length; first += block) {
      const size_t count = std::min(block, length - first);
      const size_t first_key = shape.first_visible(first);
      const size_t seen = first + count - first_key;
      const auto asking = [&](Matrix all, size_t width) {
        return all.row_range(first_row + first, count).column_range(head * width, width);
      };
      const auto visible = [&](Matrix all, size_t width) {
        return all.row_range(first_row + first_key, seen).column_range(kv_head * shape.head_size, width);
      };
      const auto own = [&](Matrix numbers) { return numbers ? numbers.address + head : nullptr; };
      const Matrix queries = asking(work.input.queries, shape.head_size);
      const Matrix keys = visible(work.input.keys, shape.head_size);
      const Matrix arriving = asking(work.output_gradient, shape.value_size());
      const Matrix scores{room, seen, count, block};
      const Matrix gradients{scores.row(seen), seen, count, block};
      run(FloatProduct{dots, keys, queries, scores, shape.scale});
      run(FloatProduct{dots, visible(work.input.values, shape.value_size()), arriving, gradients});
      run(SoftmaxBack{shape, first_key, first, own(work.input.sinks), own(work.input.slopes), scores,
                      gradients});
      run(FloatProduct{add, scores, arriving, visible(work.gradients.values, shape.value_size())});
      run(FloatProduct{add, gradients, queries, visible(work.gradients.keys, shape.head_size)});
      run(FloatProduct{add_turned, gradients, keys, asking(work.gradients.queries, shape.head_size)});
    }
  }
}

}  // namespace noria
