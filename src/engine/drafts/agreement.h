#pragma once

#include "engine/drafts/hit_rate.h"
#include "engine/drafts/tree.h"

namespace noria {

// How well a draft model foretells the real one. Its scores are off by some noise, so each of its candidates
// wins with a softmax of them, at a temperature that is fitted to what happened.
class Agreement {
 public:
  using Chances = std::array<float, std::tuple_size_v<DraftTree::Scores>>;

  // `first_guess` is how often its best candidate is expected to be right.
  explicit Agreement(float first_guess);

  Chances chances(const DraftTree::Scores& scores) const;
  void learn(const DraftTree& tree);

  // How often the token is its best candidate, and one of its best three.
  float narrow() const { return narrow_.value(); }
  float wide() const { return wide_.value(); }

 private:
  static constexpr std::array<float, 9> temperatures{0.07F, 0.12F, 0.2F, 0.3F, 0.45F, 0.65F, 0.9F, 1.3F, 2};

  std::array<float, temperatures.size()> log_likelihoods_{};
  HitRate narrow_;
  HitRate wide_;
  HitRate listed_;
};

}  // namespace noria
