#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "noria/scoring.h"

namespace noria {

// Applied in this order. What is unset follows the model's generation_config.json.
struct Sampling {
  std::optional<float> repetition_penalty;
  size_t repetition_window = 0;  // It looks at this many of the last tokens; 0 is all.
  float presence_penalty = 0;    // Taken from the logit of each token that is in the answer,
  float frequency_penalty = 0;   // and this for each time that it is.
  std::map<Token, float> logit_bias{};
  std::optional<float> temperature;  // 0 is greedy.
  std::optional<size_t> top_k;       // 0 is off.
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<uint64_t> seed;  // Random if unset.
};

struct Request {
  std::vector<Token> prompt;

  // If neither this nor the model sets a limit, the answer may run to the end of the context.
  std::optional<size_t> max_tokens;

  Sampling sampling;

  // The tokens that end the answer. If unset, those of Engine::end_tokens.
  std::optional<std::vector<Token>> end_tokens;

  // If not empty, receives the logits after the prompt's last tokens, or all: [tokens, vocabulary].
  std::span<float> prompt_logits;

  // Asks for the log-probabilities of the prompt's tokens. With a `max_tokens` of 0, that is all that is
  // done.
  std::optional<Scoring> scoring;

  // The lengths of prefixes that later prompts are likely to start with, such as a system prompt. Only a
  // model that forgets needs to be told: any other can reuse any prefix.
  std::vector<size_t> shared_lengths{};

  // Asks for the log-probability of each token of the answer, and of this many likeliest ones. They are the
  // model's own, before any penalty or temperature.
  std::optional<size_t> logprobs{};

  // For the caller's own processing of logits. If not empty, the request pauses before each token of the
  // answer with that token's logits here, until Engine::resume. It has no drafts.
  std::span<float> next_logits{};
};

enum class Finish {
  not_yet,
  end_token,   // It is the answer's last token.
  max_tokens,  // The answer was cut short, as it is by `context`.
  context,
};

struct Answer {
  std::vector<Token> tokens;
  Finish finish = Finish::not_yet;
  std::optional<Scores> scores;  // If they were asked for, once: with the first tokens, or at the end.
  Scores logprobs{};             // Of `tokens`, if they were asked for.
  bool paused = false;           // See Request::next_logits.
};

}  // namespace noria
