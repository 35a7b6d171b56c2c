#include "engine/softmax.h"

#include <algorithm>

#include "engine/narrow_vectors.h"

namespace noria {
namespace {

using narrow::exp_of, narrow::Floats, narrow::lanes, narrow::larger;

Floats load(Softmax::Block block, size_t first) { return narrow::load(&block[first]); }

double total(Floats values) { return (double{values[0]} + values[1]) + (double{values[2]} + values[3]); }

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
