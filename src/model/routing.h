#pragma once

#include <cmath>
#include <span>
#include <vector>

namespace noria {

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// How a router's logits choose and weigh experts.
struct Routing {
  enum class Scoring { softmax, sigmoid };

  struct Choice {
    size_t expert = 0;
    float weight = 0;
  };

  size_t chosen = 0;
  Scoring scoring = Scoring::softmax;
  bool normalised = false;  // The chosen weights are made to add up to 1, before `scale`.
  float scale = 1;
  bool weighs_input = false;  // Rather than the expert's output.

  // Experts lie in equal groups, of which only the best stay. A group ranks by the sum of its best so many.
  size_t groups = 1;
  size_t kept_groups = 1;
  size_t ranked_by = 1;

  // Best first; a tie goes to the lower expert. `bias`, if any, is added to the scores only to choose.
  std::vector<Choice> choose(std::span<const float> logits, std::span<const float> bias) const;

  // Adds to the logits' gradients, given those of the choices' weights.
  void differentiate(std::span<const float> logits, std::span<const Choice> choices,
                     std::span<const float> weight_gradients, std::span<float> gradients) const;

 private:
  float score(float logit, float largest) const {
    return scoring == Scoring::softmax ? std::exp(logit - largest) : sigmoid(logit);
  }

  // The experts whose scores add up to what the weights are divided by.
  std::vector<size_t> divisor_terms(std::vector<size_t> experts, size_t count) const;
};

}  // namespace noria
