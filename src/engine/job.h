#pragma once

#include <optional>
#include <string>

#include "engine/blueprint.h"
#include "engine/sampler.h"
#include "engine/scorer.h"
#include "memory/kv_cache.h"
#include "noria/request.h"

namespace noria {

// A request inside the engine.
struct Job {
  // Checks the request and fills in what it leaves unset.
  Job(Request request, const Blueprint& blueprint, Backend& backend);

  // The tokens that the next passes must take before there is a new one.
  size_t unprocessed() const { return tokens.size() - cache.length(); }
  bool in_prompt() const { return cache.length() < prompt_tokens || unprocessed() > 1; }
  bool done() const { return finish != Finish::not_yet || !error.empty(); }

  // Whether the row at this position gives the logits that the next token is picked from.
  bool samples_at(size_t position) const {
    return position + 1 == tokens.size() && tokens.size() < most_tokens;
  }

  // Call once all of `tokens` are committed: picks the next one, and ends the job if that is the last.
  void advance();

  // If the job goes on, its tokens are taken through the model, and scored, again.
  void release_memory();

  std::vector<Token> tokens;  // The prompt, then the answer.
  size_t prompt_tokens;
  size_t most_tokens = 0;
  size_t reported_tokens;
  Finish finish = Finish::not_yet;
  std::string error;

  KvCache cache;
  std::vector<float> logits;
  std::span<float> prompt_logits;
  std::optional<Scorer> scorer;
  size_t score_bytes = 0;  // What it holds while it runs, beyond what every request does.

 private:
  Sampler sampler_;
  std::vector<Token> end_tokens_;
  Finish limit_ = Finish::max_tokens;
};

}  // namespace noria
