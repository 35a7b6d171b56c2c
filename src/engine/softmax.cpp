#include "engine/softmax.h"

#include <algorithm>
#include <cstring>

namespace noria {
namespace {

// Every processor that Noria runs on has vectors of this width, so there is nothing to choose at run time.
using Floats = float __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));
constexpr size_t lanes = sizeof(Floats) / sizeof(float);

Floats load(Softmax::Block block, size_t first) {
  Floats values;
  std::memcpy(&values, &block[first], sizeof values);
  return values;
}

Floats larger(Floats a, Floats b) { return a > b ? a : b; }

double total(Floats values) { return (double{values[0]} + values[1]) + (double{values[2]} + values[3]); }

// e^x for x <= 0, to two parts in ten million. It is exactly 0 below -80, which keeps denormals out.
[[gnu::always_inline]] inline Floats exp_of(Floats x) {
  constexpr float rounder = 0x1.8p23F;  // Adding this leaves the nearest integer in the low bits.
  const Floats bounded = larger(x, Floats{} - 80.0F);
  const Floats shifted = bounded * 0x1.715476p0F + rounder;
  const Floats twos = shifted - rounder;
  const Floats rest = (bounded - twos * 0x1.62e4p-1F) - twos * 0x1.7f7d1cp-20F;
  // In pairs, since one long chain of products would leave the processor waiting.
  const Floats square = rest * rest;
  const Floats high = (1.0F / 24 + rest * (1.0F / 120)) + square * (1.0F / 720 + rest * (1.0F / 5040));
  const Floats series = 1.0F + (rest + square * ((0.5F + rest * (1.0F / 6)) + square * high));
  const auto power = __builtin_bit_cast(Floats, (__builtin_bit_cast(Words, shifted) + 127) << 23);
  // The product with 0 turns an infinity into NaN, and lets either spoil the sum.
  return x > -80.0F ? series * power : x * 0.0F;
}

}  // namespace

float Softmax::rise_to(Block logits) {
  Floats even = load(logits, 0);
  Floats odd = load(logits, lanes);
  for (size_t i = 2 * lanes; i < block_size; i += 2 * lanes) {
    even = larger(even, load(logits, i));
    odd = larger(odd, load(logits, i + lanes));
  }
  const Floats both = larger(even, odd);
  const float largest = std::max({both[0], both[1], both[2], both[3]});
  if (largest > largest_) {
    const double scale = std::exp(double{largest_} - largest);
    sum_ *= scale;
    gaps_ *= scale;
    largest_ = largest;
    best_ = static_cast<Token>(seen_ + (std::find(logits.begin(), logits.end(), largest) - logits.begin()));
  }
  seen_ += block_size;
  return largest;
}

float Softmax::add(Block logits) {
  const float largest = rise_to(logits);
  Floats sum{};
  for (size_t i = 0; i < block_size; i += lanes) sum += exp_of(load(logits, i) - largest_);
  sum_ += total(sum);
  return largest;
}

void Softmax::add(Block logits, Block others) {
  rise_to(logits);
  Floats sum{};
  Floats gaps{};
  for (size_t i = 0; i < block_size; i += lanes) {
    const Floats weights = exp_of(load(logits, i) - largest_);
    sum += weights;
    gaps += weights * (load(logits, i) - load(others, i));
  }
  sum_ += total(sum);
  gaps_ += total(gaps);
}

double Softmax::divergence(const Softmax& other) const {
  // Rounding can leave it just below 0.
  return std::max(0.0, gaps_ / sum_ - (log_sum() - other.log_sum()));
}

}  // namespace noria
