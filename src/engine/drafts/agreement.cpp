#include "engine/drafts/agreement.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace noria {
namespace {

Agreement::Chances softmax(const DraftTree::Scores& scores, float temperature) {
  Agreement::Chances shares{};
  for (size_t i = 0; i < shares.size(); ++i)
    shares.at(i) = std::exp((scores.at(i).logprob - scores.front().logprob) / temperature);
  const float total = std::accumulate(shares.begin(), shares.end(), 0.0F);
  for (float& share : shares) share /= total;
  return shares;
}

}  // namespace

Agreement::Agreement(float first_guess)
    : narrow_(first_guess), wide_(1 - (1 - first_guess) / 3), listed_(1 - (1 - first_guess) / 8) {
  const float likeliest = 2.2F * (1 - first_guess);
  for (size_t i = 0; i < temperatures.size(); ++i)
    log_likelihoods_.at(i) = -3 * std::pow(std::log(temperatures.at(i) / likeliest), 2.0F);
}

Agreement::Chances Agreement::chances(const DraftTree::Scores& scores) const {
  const auto* best = std::max_element(log_likelihoods_.begin(), log_likelihoods_.end());
  Chances chances = softmax(scores, temperatures.at(static_cast<size_t>(best - log_likelihoods_.begin())));
  for (float& chance : chances) chance *= listed_.value();
  return chances;
}

void Agreement::learn(const DraftTree& tree) {
  constexpr float fading = 0.997F;
  constexpr float outliers = 0.002F;
  tree.follow([&](size_t node, Token token) {
    const std::optional<DraftTree::Scores>& scores = tree.nodes()[node].scores;
    if (!scores) return;
    const auto* found =
        std::find_if(scores->begin(), scores->end(), [&](Alternative one) { return one.token == token; });
    const auto rank = static_cast<size_t>(found - scores->begin());
    narrow_.observe(rank == 0);
    wide_.observe(rank < 3);
    listed_.observe(found != scores->end());
    for (size_t i = 0; i < temperatures.size() && found != scores->end(); ++i) {
      log_likelihoods_.at(i) = fading * log_likelihoods_.at(i) +
                               std::log(softmax(*scores, temperatures.at(i)).at(rank) + outliers);
    }
  });
}

}  // namespace noria
