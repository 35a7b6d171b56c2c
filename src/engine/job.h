#pragma once

#include <optional>
#include <string>

#include "engine/blueprint.h"
#include "engine/sampler.h"
#include "engine/scorer.h"
#include "memory/kv_cache.h"
#include "noria/request.h"

namespace noria {

// A guess at one of a job's next tokens. It is node i + 1 if it is the i-th; node 0 is the job's last token.
struct Drafted {
  Token token = 0;
  size_t parent = 0;
};

// A request inside the engine.
struct Job {
  // Checks the request and fills in what it leaves unset.
  Job(Request request, const Blueprint& blueprint, PagePool& pages);

  // The tokens that the next passes must take before there is a new one.
  size_t unprocessed() const { return tokens.size() - cache.length(); }
  bool in_prompt() const { return cache.length() < prompt_tokens || unprocessed() > 1 + replayed_; }
  bool done() const { return finish != Finish::not_yet || !error.empty(); }

  // Whether the row at this position gives the logits that the next token is picked from.
  bool samples_at(size_t position) const {
    return position + 1 == tokens.size() && tokens.size() < most_tokens;
  }

  bool takes_drafts() const { return takes_shortcuts && allowed.empty() && next_logits_.empty(); }

  // Where the caller wants the logits after this position, or null.
  float* prompt_logits_at(size_t position) const;

  bool is_end(Token token) const;
  const Sampler& sampler() const { return sampler_; }

  // The most of its tokens that it may take from another sequence.
  size_t reuse_limit() const;

  // Asks for a copy of its sequence at this length, if it could not go back there later.
  void mark(size_t length);
  std::vector<size_t> marks_within(size_t rows) const;

  // Call once a pass has taken all of `tokens`. Picks the next one, and goes on for as long as that was
  // drafted. `draft_logits` has a row for each draft. Returns the last node that was right.
  size_t advance(std::span<const Drafted> drafts, std::span<float> draft_logits);

  // Call once that is committed.
  void settle();

  // Picks the token that it paused for.
  void resume();

  // If the job goes on, its tokens are taken through the model, and scored, again.
  void release_memory();

  std::vector<Token> tokens;  // The prompt, then the answer.
  size_t prompt_tokens;
  size_t most_tokens = 0;
  size_t reported_tokens;
  Finish finish = Finish::not_yet;
  std::string error;
  bool lacked_room = false;  // That is the cause of its error.
  bool paused = false;       // The caller has its logits, and it takes no rows.
  std::vector<size_t> marks;
  std::vector<uint8_t> allowed;  // A bit for each token. Empty allows all.
  Scores logprobs;               // Of the tokens that are not yet reported.

  // Drafts and shared prefixes leave values in slots past its end. If those are not finite, it does without.
  bool takes_shortcuts = true;
  bool took_shortcut = false;

  KvCache cache;
  bool restores = false;  // It starts from a prefix on the disk, which its first pass reads back for good.
  std::vector<float> logits;
  std::optional<Scorer> scorer;
  size_t score_bytes = 0;  // What it holds while it runs, beyond what every request does.

 private:
  bool pick(std::span<float> row);
  void extend(std::span<float> row);
  void mask(std::span<float> row) const;
  Token sample(std::span<float> row) const;
  Token sample_and_score(std::span<const float> row);

  size_t vocabulary_;
  std::span<float> prompt_logits_;  // Empty once they are all written.
  std::span<float> next_logits_;
  Sampler sampler_;
  std::vector<Token> end_tokens_;
  std::optional<size_t> top_logprobs_;
  Finish limit_ = Finish::max_tokens;
  size_t replayed_ = 0;  // Right drafts that a recurrent state has yet to take.
  bool starts_again_ = false;
};

}  // namespace noria
