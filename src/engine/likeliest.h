#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "noria/scoring.h"

namespace noria {

// Keeps the largest logits that it is offered, in places that its user owns. Of two that tie, the lower token
// is the likelier. A place that no logit has taken holds minus infinity.
class Likeliest {
 public:
  Likeliest() = default;
  explicit Likeliest(std::span<Alternative> places) : heap_(places) {
    std::fill(heap_.begin(), heap_.end(), Alternative{0, -INFINITY});
  }

  // What a logit must beat.
  float least() const { return heap_.empty() ? INFINITY : heap_.front().logprob; }

  void offer(size_t first_token, std::span<const float> logits) {
    constexpr size_t block = 64;
    for (size_t first = 0; first < logits.size(); first += block) {
      const auto some = logits.subspan(first, std::min(block, logits.size() - first));
      // Counting is vectorised, and most blocks hold nothing larger.
      const float bar = least();
      int larger = 0;
      for (const float logit : some) larger += logit > bar ? 1 : 0;
      for (size_t i = 0; larger > 0 && i < some.size(); ++i) {
        if (!(some[i] > least())) continue;
        std::pop_heap(heap_.begin(), heap_.end(), likelier);
        heap_.back() = {static_cast<Token>(first_token + first + i), some[i]};
        std::push_heap(heap_.begin(), heap_.end(), likelier);
      }
    }
  }

  // Likeliest first. Nothing may be offered afterwards.
  std::span<Alternative> sorted() {
    std::sort_heap(heap_.begin(), heap_.end(), likelier);
    return heap_;
  }

 private:
  static bool likelier(Alternative a, Alternative b) {
    return a.logprob > b.logprob || (a.logprob == b.logprob && a.token < b.token);
  }

  std::span<Alternative> heap_;
};

}  // namespace noria
