#pragma once

#include <span>

#include "noria/request.h"

namespace noria {

// Sampling with every choice made.
struct Sampler {
  float repetition_penalty = 1;
  size_t repetition_window = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::map<Token, float> logit_bias{};
  size_t prompt_tokens = 0;
  float temperature = 0;
  size_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  uint64_t seed = 0;

  // The memory that `pick` needs.
  static size_t scratch_bytes(size_t vocabulary);

  // Throws for a value out of range.
  void check() const;

  // The token that follows `history`. It is a pure function: the noise depends only on the seed, the
  // position and the token. Each logit must be finite or, to rule its token out, minus infinity. They are
  // overwritten.
  Token pick(std::span<float> logits, std::span<const Token> history) const;

  // Turns a draft's largest logits for the token at `position` into scores, largest first. They get the noise
  // that `pick` will use there, so the first is its choice if the draft is right.
  void score(std::span<Alternative> likeliest, std::span<const Token> history, size_t position) const;

 private:
  template <class Find>
  void penalise(std::span<const Token> history, const Find& find) const;
};

}  // namespace noria
