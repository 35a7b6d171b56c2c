#pragma once

#include <cmath>

#include "backend/recurrence_back.h"

// The arithmetic of gradients.h, for the CPU's vectors and a card's threads alike. A Team shares a row:
//
//   Value, width            a float or a vector of them, and how many floats that is
//   first(), stride()       the columns that the caller takes
//   load, store             a Value, from a column up to an end
//   sum, largest            of the Values of all members
//   meet()                  waits for the other members
//   splat, numbers(f)       a Value of one float, and of f(0), f(1) and so on
//   exp, erf
namespace noria {

template <class Team>
struct GradientFormulas {
  using Value = typename Team::Value;

  // Smaller shares count as none, since their products would be subnormal, which some processors do slowly.
  static constexpr float least_exponent = -40;

  NORIA_DEVICE static void run(const NormBack& step, size_t row, size_t head) {
    const size_t count = step.input.first.columns;
    const float* values = step.input[head].row(row);
    float* arriving = step.output_gradient[head].row(row);
    const auto mean_of = [&](const auto& term) { return total(count, term) / static_cast<float>(count); };
    const bool centres = step.kind == NormKind::layer;
    const float mean = centres ? mean_of([&](size_t i) { return Team::load(values, i, count); }) : 0;
    const auto centred = [&](size_t i) { return Team::load(values, i, count, mean) - mean; };
    const auto scaled = [&](size_t i, Value gradient) {
      return step.scale ? gradient * Team::load(step.scale.address, i, count) : gradient;
    };
    const auto pulled = [&](size_t i) { return scaled(i, Team::load(arriving, i, count)); };
    const float variance = mean_of([&](size_t i) { return centred(i) * centred(i); }) + step.epsilon;
    const float along = mean_of([&](size_t i) { return pulled(i) * centred(i); }) / variance;
    const float shift = centres ? mean_of(pulled) : 0;
    const float factor = 1 / sqrtf(variance);
    for (size_t i = Team::first(); i < count; i += Team::stride()) {
      const Value gradient = scaled(i, use_up(arriving, i, count));
      add(step.input_gradient[head].row(row), i, count, (gradient - shift - centred(i) * along) * factor);
    }
  }

  NORIA_DEVICE static void run(const ActivationBack& step, size_t row, size_t /*head*/) {
    const size_t count = step.values.columns;
    const float limit = step.activation.limit;
    const float* factors = step.factors.row(step.factors.rows > 1 ? row : 0);
    for (size_t i = Team::first(); i < count; i += Team::stride()) {
      const Curve curve = curve_at(step.activation, Team::load(step.values.row(row), i, count));
      const Value gradient = use_up(step.output_gradient.row(row), i, count);
      Value factor = step.factors ? Team::load(factors, i, count) : Team::splat(1);
      Value to_factor = gradient * curve.value;
      if (step.activation.kind == Activation::Kind::clamped_swish) {
        to_factor = factor > limit || factor < -limit ? Value{} : to_factor;
        factor = 1.0F - at_most(-at_most(factor, limit), limit);
      }
      add(step.values_gradient.row(row), i, count, gradient * factor * curve.slope);
      if (step.factors_gradient) add(step.factors_gradient.row(row), i, count, to_factor);
    }
  }

  NORIA_DEVICE static void run(const MixBack& step, size_t row, size_t /*head*/) {
    const size_t count = step.output_gradient.columns;
    const float* picks = step.picks.row(row);
    const auto picked = [&](Matrix matrix, size_t pick) {
      return matrix.row(static_cast<size_t>(picks[2 * pick]));
    };
    float* arriving = step.output_gradient.row(row);
    for (size_t pick = 0; pick < step.factor_gradients.columns; ++pick) {
      const float dot = total(count, [&](size_t i) {
        return Team::load(picked(step.source, pick), i, count) * Team::load(arriving, i, count);
      });
      if (Team::first() == 0) step.factor_gradients.row(row)[pick] = dot;
    }
    for (size_t i = Team::first(); i < count; i += Team::stride()) {
      const Value gradient = use_up(arriving, i, count);
      for (size_t pick = 0; pick < step.picks.columns / 2; ++pick)
        add(picked(step.source_gradient, pick), i, count, gradient * picks[2 * pick + 1]);
    }
  }

  NORIA_DEVICE static void run(const LogitShares& step, size_t row, size_t /*head*/) {
    const size_t count = step.logits.columns;
    const float* logits = step.logits.row(row);
    auto& kept = *reinterpret_cast<LogitShares::Row*>(step.rows.row(row));
    LogitShares::Row now = kept;
    const float before = now.largest;
    const float label = now.label - static_cast<float>(step.first_token);
    if (label >= 0 && label < static_cast<float>(count)) now.logit = logits[static_cast<size_t>(label)];
    const auto logit = [&](size_t i) { return Team::load(logits, i, count, -1e30F); };
    Value peak = Team::splat(before);
    for (size_t i = Team::first(); i < count; i += Team::stride()) peak = larger(peak, logit(i));
    now.largest = Team::largest(peak);
    const Value lanes = Team::numbers([](size_t lane) { return lane; });
    const float added = total(count, [&](size_t i) {
      const Value share = lanes + static_cast<float>(i) == label ? Value{} : share_of(logit(i) - now.largest);
      Team::store(step.shares.row(row), i, count, share);
      return share;
    });
    const float shrink = Team::largest(share_of(Team::splat(before - now.largest)));
    now.others = now.others * shrink + added;
    if (Team::first() == 0) kept = now;
    const size_t width = shrink == 1 ? 0 : step.sums.columns;
    for (size_t i = Team::first(); i < width; i += Team::stride())
      Team::store(step.sums.row(row), i, width, Team::load(step.sums.row(row), i, width) * shrink);
  }

  NORIA_DEVICE static void run(const RecurrenceBack& step, size_t key_head, size_t /*head*/) {
    RecurrenceGradient<Team>(step, key_head).run();
  }

  // For the Value's worth of queries at `column`. The rows have room for whole Values.
  NORIA_DEVICE static void run(const SoftmaxBack& step, size_t column) {
    const AttentionShape& shape = step.shape;
    const size_t first = step.first_query + column;
    const size_t end = column + Team::width;
    const Value positions = Team::numbers([&](size_t lane) { return first + lane; });
    const Value starts = Team::numbers([&](size_t lane) { return shape.first_visible(first + lane); });
    const auto score = [&](size_t key) {
      const auto position = static_cast<float>(step.first_key + key);
      Curve curve{Team::load(step.scores.row(key), column, end), Team::splat(1)};
      if (shape.soft_cap > 0) curve = curve_at({Activation::Kind::soft_cap, shape.soft_cap}, curve.value);
      if (step.slope != nullptr) curve.value += (position - positions) * *step.slope;
      curve.value = starts <= position && positions >= position ? curve.value : Team::splat(-1e30F);
      return curve;
    };
    const auto arriving = [&](size_t key) { return Team::load(step.gradients.row(key), column, end); };
    const Value sink = Team::splat(step.sink != nullptr ? *step.sink : -1e30F);
    Value largest = sink;
    for (size_t key = 0; key < step.scores.rows; ++key) largest = larger(largest, score(key).value);
    Value sum = share_of(sink - largest);
    Value expected{};
    for (size_t key = 0; key < step.scores.rows; ++key) {
      const Value share = share_of(score(key).value - largest);
      sum += share;
      expected += share * arriving(key);
    }
    const Value inverse = 1.0F / sum;
    expected *= inverse;
    for (size_t key = 0; key < step.scores.rows; ++key) {
      const Curve own = score(key);
      const Value share = share_of(own.value - largest) * inverse;
      Team::store(step.gradients.row(key), column, end,
                  share * (arriving(key) - expected) * own.slope * shape.scale);
      Team::store(step.scores.row(key), column, end, share);
    }
  }

 private:
  struct Curve {
    Value value;
    Value slope;
  };

  template <class Term>
  NORIA_DEVICE static float total(size_t count, const Term& term) {
    Value sum{};
    for (size_t i = Team::first(); i < count; i += Team::stride()) sum += term(i);
    return Team::sum(sum);
  }

  NORIA_DEVICE static Value use_up(float* row, size_t i, size_t count) {
    const Value value = Team::load(row, i, count);
    Team::store(row, i, count, Value{});
    return value;
  }

  NORIA_DEVICE static void add(float* row, size_t i, size_t count, Value addend) {
    Team::store(row, i, count, Team::load(row, i, count) + addend);
  }

  NORIA_DEVICE static Value larger(Value a, Value b) { return a > b ? a : b; }
  NORIA_DEVICE static Value at_most(Value x, float limit) { return x > limit ? Team::splat(limit) : x; }
  NORIA_DEVICE static Value share_of(Value x) { return x < least_exponent ? Value{} : Team::exp(x); }
  NORIA_DEVICE static Value sigmoid(Value x) { return 1.0F / (1.0F + Team::exp(-x)); }

  // x * sigmoid(inner), where `inner` rises with x at this rate.
  NORIA_DEVICE static Curve swish(Value x, Value inner, Value rate) {
    const Value gate = sigmoid(inner);
    return {x * gate, gate + x * gate * (1.0F - gate) * rate};
  }

  NORIA_DEVICE static Curve curve_at(Activation activation, Value x) {
    constexpr float half_root = 1 / std::numbers::sqrt2_v<float>;
    constexpr float bell_height = half_root * std::numbers::inv_sqrtpi_v<float>;
    const Value one = Team::splat(1);
    switch (activation.kind) {
      case Activation::Kind::sigmoid:
        return {sigmoid(x), sigmoid(x) * sigmoid(-x)};
      case Activation::Kind::silu:
        return swish(x, x, one);
      case Activation::Kind::gelu_tanh:
        return swish(x, gelu_slope * (x + gelu_cubic * x * x * x),
                     gelu_slope * (1.0F + 3 * gelu_cubic * x * x));
      case Activation::Kind::gelu: {
        const Value below = 0.5F * (1.0F + Team::erf(x * half_root));
        return {x * below, below + x * bell_height * Team::exp(-0.5F * x * x)};
      }
      case Activation::Kind::relu:
        return {larger(x, Value{}), x > 0.0F ? one : Value{}};
      case Activation::Kind::soft_cap: {
        const Value tanh = 2.0F * sigmoid(x * (2 / activation.limit)) - 1.0F;
        return {tanh * activation.limit, 1.0F - tanh * tanh};
      }
      case Activation::Kind::clamped_swish: {
        const Value clamped = at_most(x, activation.limit);
        const Curve curve = swish(clamped, clamped * activation.slope, Team::splat(activation.slope));
        return {curve.value, x > activation.limit ? Value{} : curve.slope};
      }
      case Activation::Kind::identity:
        break;
    }
    return {x, one};
  }
};

}  // namespace noria
