#pragma once

#include <cmath>

#include "backend/gradients.h"

namespace noria {

// Takes a gradient back through one key head of a gated delta rule. The Team is that of gradient_formulas.h,
// and its members share the columns of a state. States are computed again: the first of each block of tokens
// on the way forward, and then all of a block's as the way back reaches it.
template <class Team>
class RecurrenceGradient {
 public:
  NORIA_DEVICE RecurrenceGradient(const RecurrenceBack& work, size_t key_head)
      : work_(work),
        shape_(work.shape),
        key_head_(key_head),
        length_(work.input.channels.rows),
        block_(RecurrenceBack::block_for(length_)),
        size_(shape_.value_size),
        channels_{work.room + key_head * RecurrenceBack::head_floats(shape_, length_), length_,
                  shape_.channels(), shape_.channels()},
        gradients_(channels_.row_range(length_, length_)),
        states_(gradients_.row(length_)) {}

  NORIA_DEVICE void run() const {
    for (size_t time = 0; time < length_; ++time) prepare(time);
    for (size_t member = 0; member < shape_.group(); ++member) go_through(member);
    Team::meet();
    for (size_t time = 0; time < length_; ++time) unprepare(time);
  }

 private:
  using Value = typename Team::Value;

  // What one token does to one value head.
  struct Token {
    const float* query;
    const float* key;
    const float* value;
    float decay;
    float strength;
  };

  template <class Visit>
  NORIA_DEVICE static void for_columns(size_t count, const Visit& visit) {
    for (size_t i = Team::first(); i < count; i += Team::stride()) visit(i);
  }

  // Calls visit(first channel, count, length) for the query, the key and the values. The first two are scaled
  // to that length.
  template <class Visit>
  NORIA_DEVICE void for_parts(const Visit& visit) const {
    visit(0, shape_.key_size, 1 / sqrtf(static_cast<float>(shape_.key_size)));
    visit(shape_.key_size, shape_.key_size, 1.0F);
    visit(2 * shape_.key_size, shape_.group() * size_, 0.0F);
  }

  NORIA_DEVICE static float sigmoid(float x) { return 1 / (1 + expf(-x)); }
  NORIA_DEVICE static Value gate(Value x) { return 1.0F / (1.0F + Team::exp(-x)); }

  NORIA_DEVICE Value convolved(size_t time, size_t column, size_t i, size_t count) const {
    Value sum{};
    for (size_t tap = minus_or_zero(shape_.kernel, time + 1); tap < shape_.kernel; ++tap) {
      sum += Team::load(work_.input.channels.row(time + tap + 1 - shape_.kernel) + column, i, count) *
             Team::load(work_.input.convolution.row(tap) + column, i, count);
    }
    return sum;
  }

  NORIA_DEVICE Value activated(size_t time, size_t column, size_t i, size_t count) const {
    const Value sum = convolved(time, column, i, count);
    return sum * gate(sum);
  }

  NORIA_DEVICE float factor_for(size_t time, size_t column, size_t count, float length) const {
    if (length == 0) return 1;
    Value squares{};
    for_columns(count, [&](size_t i) {
      const Value value = activated(time, column, i, count);
      squares += value * value;
    });
    return length / sqrtf(Team::sum(squares) + 1e-6F);
  }

  NORIA_DEVICE void prepare(size_t time) const {
    for_parts([&](size_t first, size_t count, float length) {
      const size_t column = shape_.column(key_head_, first);
      const float factor = factor_for(time, column, count, length);
      for_columns(count, [&](size_t i) {
        Team::store(channels_.row(time) + first, i, count, activated(time, column, i, count) * factor);
        Team::store(gradients_.row(time) + first, i, count, Value{});
      });
    });
  }

  NORIA_DEVICE void unprepare(size_t time) const {
    for_parts([&](size_t first, size_t count, float length) {
      const size_t column = shape_.column(key_head_, first);
      const float factor = factor_for(time, column, count, length);
      const auto prepared = [&](size_t i) { return Team::load(channels_.row(time) + first, i, count); };
      const auto arriving = [&](size_t i) { return Team::load(gradients_.row(time) + first, i, count); };
      Value dot{};
      for_columns(count, [&](size_t i) { dot += prepared(i) * arriving(i); });
      const float along = length > 0 ? Team::sum(dot) / (length * length) : 0;
      for_columns(count, [&](size_t i) {
        const Value sum = convolved(time, column, i, count);
        const Value open = gate(sum);
        const Value gradient =
            (arriving(i) - prepared(i) * along) * factor * (open + sum * open * (1.0F - open));
        for (size_t tap = minus_or_zero(shape_.kernel, time + 1); tap < shape_.kernel; ++tap) {
          float* place = work_.gradients.channels.row(time + tap + 1 - shape_.kernel) + column;
          Team::store(place, i, count,
                      Team::load(place, i, count) +
                          gradient * Team::load(work_.input.convolution.row(tap) + column, i, count));
        }
      });
    });
  }

  NORIA_DEVICE Token token_at(size_t time, size_t member) const {
    const size_t head = key_head_ * shape_.group() + member;
    const float step = work_.input.steps.row(time)[head];
    const float* query = channels_.row(time);
    return {query, query + shape_.key_size, query + 2 * shape_.key_size + member * size_,
            expf(work_.input.rates.address[head] * (fmaxf(step, 0) + log1pf(expf(-fabsf(step))))),
            sigmoid(work_.input.strengths.row(time)[head])};
  }

  NORIA_DEVICE float* state(size_t index) const { return states_ + index * shape_.key_size * size_; }
  NORIA_DEVICE Value at(const float* matrix, size_t row, size_t j) const {
    return Team::load(matrix + row * size_, j, size_);
  }
  NORIA_DEVICE void put(float* matrix, size_t row, size_t j, Value value) const {
    Team::store(matrix + row * size_, j, size_, value);
  }

  // The value, less what the decayed state holds for the key.
  NORIA_DEVICE Value surprise(const Token& token, const float* before, size_t j) const {
    Value held{};
    for (size_t i = 0; i < shape_.key_size; ++i) held += at(before, i, j) * token.key[i];
    return at(token.value, 0, j) - held * token.decay;
  }

  NORIA_DEVICE void advance(const Token& token, const float* before, float* after) const {
    for_columns(size_, [&](size_t j) {
      const Value change = surprise(token, before, j) * token.strength;
      for (size_t i = 0; i < shape_.key_size; ++i)
        put(after, i, j, at(before, i, j) * token.decay + change * token.key[i]);
    });
  }

  NORIA_DEVICE void go_through(size_t member) const {
    const size_t blocks = divide_up(length_, block_);
    float* carried = state(blocks + block_);
    for_columns(size_, [&](size_t j) {
      for (size_t i = 0; i < shape_.key_size; ++i) {
        put(state(0), i, j, Value{});
        put(carried, i, j, Value{});
      }
    });
    Team::meet();
    for (size_t time = 0; time < (blocks - 1) * block_; ++time)
      advance(token_at(time, member), state(divide_up(time, block_)), state(time / block_ + 1));
    for (size_t block = blocks; block-- > 0;) {
      const size_t first = block * block_;
      const size_t count = length_ - first < block_ ? length_ - first : block_;
      const auto before = [&](size_t offset) { return state(offset == 0 ? block : blocks + offset); };
      for (size_t offset = 1; offset < count; ++offset)
        advance(token_at(first + offset - 1, member), before(offset - 1), before(offset));
      for (size_t offset = count; offset-- > 0;) go_back(first + offset, member, before(offset), carried);
    }
  }

  // `carried` is the gradient of the state after this token, and becomes that of the one before.
  NORIA_DEVICE void go_back(size_t time, size_t member, const float* before, float* carried) const {
    const Token token = token_at(time, member);
    const size_t head = key_head_ * shape_.group() + member;
    const float* arriving = work_.output_gradient.row(time) + head * size_;
    float* to_query = gradients_.row(time);
    float* to_key = to_query + shape_.key_size;
    float* to_value = to_key + shape_.key_size + member * size_;
    float* changes = carried + shape_.key_size * size_;
    const auto whole = [&](size_t i, size_t j) {
      return at(carried, i, j) + at(arriving, 0, j) * token.query[i];
    };

    Value to_strength{};
    for_columns(size_, [&](size_t j) {
      Value to_change{};
      for (size_t i = 0; i < shape_.key_size; ++i) to_change += whole(i, j) * token.key[i];
      const Value missed = surprise(token, before, j);
      to_strength += to_change * missed;
      put(changes, 0, j, missed * token.strength);
      put(to_value, 0, j, to_change * token.strength);
    });
    Value to_decay{};
    for (size_t i = 0; i < shape_.key_size; ++i) {
      Value for_query{};
      Value for_key{};
      for_columns(size_, [&](size_t j) {
        const Value kept = at(before, i, j) * token.decay;
        const Value gradient = whole(i, j);
        for_query += (kept + at(changes, 0, j) * token.key[i]) * at(arriving, 0, j);
        for_key += gradient * at(changes, 0, j) - kept * at(to_value, 0, j);
        const Value to_kept = gradient - at(to_value, 0, j) * token.key[i];
        to_decay += to_kept * kept;
        put(carried, i, j, to_kept * token.decay);
      });
      add_total(to_query[i], for_query, 1);
      add_total(to_key[i], for_key, 1);
    }
    add_total(work_.gradients.strengths.row(time)[head], to_strength, token.strength * (1 - token.strength));
    add_total(work_.gradients.steps.row(time)[head], to_decay,
              work_.input.rates.address[head] * sigmoid(work_.input.steps.row(time)[head]));
  }

  NORIA_DEVICE static void add_total(float& sum, Value terms, float factor) {
    const float total = Team::sum(terms);
    if (Team::first() == 0) sum += total * factor;
  }

  const RecurrenceBack& work_;
  const RecurrentShape& shape_;
  size_t key_head_;
  size_t length_;
  size_t block_;
  size_t size_;
  Matrix channels_;  // After the convolution, the activation and the scaling.
  Matrix gradients_;
  float* states_;  // Before each block, before each token of one block, the gradient of one, and a row.
};

}  // namespace noria
