#pragma once

#include <cmath>
#include <span>

#include "noria/scoring.h"

namespace noria {

// The sums behind one row's softmax, taken a block of the vocabulary at a time. The blocks are fixed, so the
// bits do not depend on how the logits arrived.
class Softmax {
 public:
  static constexpr size_t block_size = 128;
  using Block = std::span<const float, block_size>;

  // Fills the last block. It adds exactly nothing to any sum.
  static constexpr float padding = -1e30F;

  // Takes the next block, and returns its largest logit.
  float add(Block logits);

  // The same, beside another model's logits for these tokens.
  void add(Block logits, Block others);

  bool is_finite() const { return std::isfinite(sum_) && std::isfinite(gaps_); }
  Token best() const { return best_; }
  float logprob(float logit) const { return static_cast<float>(logit - log_sum()); }

  // KL(this || other), where `other` was given the second argument of each `add`.
  double divergence(const Softmax& other) const;

 private:
  float rise_to(Block logits);
  double log_sum() const { return largest_ + std::log(sum_); }

  size_t seen_ = 0;
  float largest_ = padding;
  Token best_ = 0;
  double sum_ = 0;   // Of exp(logit - largest_).
  double gaps_ = 0;  // Of the same, times (logit - other).
};

}  // namespace noria
