#include "engine/job.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace noria {
namespace {

constexpr size_t most_marks = 8;

void check_token(Token token, size_t vocabulary) {
  if (token < 0 || static_cast<size_t>(token) >= vocabulary)
    fail("token id ", token, " is outside the vocabulary of ", vocabulary);
}

void check_prompt(std::span<const Token> prompt, size_t answer_room, const Blueprint& blueprint) {
  const Plan& plan = blueprint.plan;
  if (prompt.empty()) fail("the prompt has no tokens");
  const size_t needed = prompt.size() + answer_room;
  if (needed > plan.model_context) {
    fail("the prompt has ", prompt.size(), " tokens, which does not fit the context of ", plan.model_context,
         answer_room > 0 ? " with an answer" : "");
  }
  if (needed > plan.context) {
    fail_for_room("the prompt has ", prompt.size(),
                  " tokens, but this memory budget has room for a context of ", plan.context,
                  "; it needs at least ", divide_up(blueprint.budget.least_for(needed), MiB), "M");
  }
  for (const Token token : prompt) check_token(token, plan.vocabulary);
}

bool all_finite(std::span<const float> values) {
  // A loop with no early exit is vectorised.
  int others = 0;
  for (const float value : values) others |= std::abs(value) <= std::numeric_limits<float>::max() ? 0 : 1;
  return others == 0;
}

}  // namespace

Job::Job(Request request, const Blueprint& blueprint, PagePool& pages)
    : tokens(std::move(request.prompt)),
      prompt_tokens(tokens.size()),
      reported_tokens(tokens.size()),
      cache(pages),
      vocabulary_(blueprint.plan.vocabulary),
      prompt_logits_(request.prompt_logits),
      next_logits_(request.next_logits),
      sampler_(blueprint.generation.sampler(request.sampling)),
      end_tokens_(request.end_tokens.value_or(blueprint.generation.end_tokens())),
      top_logprobs_(request.logprobs) {
  sampler_.prompt_tokens = prompt_tokens;
  for (const auto& [token, bias] : sampler_.logit_bias) check_token(token, blueprint.plan.vocabulary);
  if (top_logprobs_ > blueprint.plan.vocabulary)
    fail("logprobs must be at most the size of the vocabulary, ", blueprint.plan.vocabulary);
  check_prompt(tokens, request.max_tokens == 0U ? 0 : 1, blueprint);
  if (prompt_logits_.size() % vocabulary_ != 0 || prompt_logits_.size() > prompt_tokens * vocabulary_)
    fail(
        "prompt_logits must hold whole rows of the vocabulary, and at most one for each token of the prompt");
  if (!next_logits_.empty() && next_logits_.size() != vocabulary_)
    fail("next_logits must hold one float for each token of the vocabulary");
  if (!next_logits_.empty() && top_logprobs_) fail("a request cannot have both next_logits and logprobs");
  const auto wanted =
      request.max_tokens ? request.max_tokens : blueprint.generation.max_tokens(prompt_tokens);
  const size_t room = blueprint.plan.context - prompt_tokens;
  if (!wanted || *wanted >= room) limit_ = Finish::context;
  most_tokens = prompt_tokens + std::min(wanted.value_or(room), room);
  if (request.scoring) {
    scorer.emplace(std::move(*request.scoring), prompt_tokens, blueprint.plan.vocabulary);
    const Budget& budget = blueprint.budget;
    // A job that picks no token has no use for the row of logits that every request is allowed.
    score_bytes =
        minus_or_zero(scorer->bytes(), most_tokens == prompt_tokens ? budget.needs().request_bytes : 0);
    const size_t least = budget.least_for(most_tokens) + score_bytes;
    if (least > budget.bytes()) {
      fail_for_room("this memory budget has no room for the scores of ", scorer->count(),
                    " tokens; it needs at least ", divide_up(least, MiB), "M");
    }
  }
  for (const size_t length : request.shared_lengths) mark(length);
  const bool scores = scorer && scorer->count() > 0;
  if (most_tokens == prompt_tokens && prompt_logits_.empty() && !scores) finish = limit_;
}

bool Job::is_end(Token token) const {
  return std::find(end_tokens_.begin(), end_tokens_.end(), token) != end_tokens_.end();
}

size_t Job::reuse_limit() const {
  if (!takes_shortcuts) return 0;
  const size_t unwanted = tokens.size() - std::max<size_t>(1, prompt_logits_.size() / vocabulary_);
  return std::min(scorer ? scorer->first() - 1 : SIZE_MAX, unwanted);
}

float* Job::prompt_logits_at(size_t position) const {
  const size_t first = prompt_tokens - prompt_logits_.size() / vocabulary_;
  return position >= first && position < prompt_tokens ? &prompt_logits_[(position - first) * vocabulary_]
                                                       : nullptr;
}

void Job::mark(size_t length) {
  const auto place = std::lower_bound(marks.begin(), marks.end(), length);
  const bool is_new = place == marks.end() || *place != length;
  if (is_new && marks.size() < most_marks && KvCache::forgets(cache.pool().layers()))
    marks.insert(place, length);
}

std::vector<size_t> Job::marks_within(size_t rows) const {
  return {std::upper_bound(marks.begin(), marks.end(), cache.length()),
          std::upper_bound(marks.begin(), marks.end(), cache.length() + rows)};
}

void Job::mask(std::span<float> row) const {
  for (size_t token = 0; token < row.size() && !allowed.empty(); ++token)
    row[token] = (allowed[token / 8] >> token % 8 & 1) != 0 ? row[token] : -INFINITY;
}

Token Job::sample(std::span<float> row) const {
  mask(row);
  return sampler_.pick(row, tokens);
}

Token Job::sample_and_score(std::span<const float> row) {
  std::vector<float> copy(row.begin(), row.end());
  const Token token = sample(copy);
  Scorer one({.top = top_logprobs_.value_or(0), .record = {}, .reference = {}}, 2, row.size());
  Scorer::Row(one, 0, token).add(0, row);
  const Scores own = one.take();
  logprobs.logprobs.push_back(own.logprobs.front());
  logprobs.is_top.push_back(own.is_top.front());
  logprobs.top.insert(logprobs.top.end(), own.top.begin(), own.top.end());
  logprobs.total += own.total;
  return token;
}

// Returns whether the job goes on at once.
bool Job::pick(std::span<float> row) {
  if (!all_finite(row) || !all_finite(prompt_logits_) || (scorer && !scorer->is_finite())) {
    starts_again_ = took_shortcut;
    if (!starts_again_)
      error = "the model's logits are not finite: its weights are damaged, or its activations overflow";
    return false;
  }
  prompt_logits_ = {};
  paused = !next_logits_.empty() && tokens.size() < most_tokens;
  if (paused) {
    std::copy(row.begin(), row.end(), next_logits_.begin());
  } else {
    extend(row);
  }
  return !paused && !done();
}

void Job::resume() {
  if (!paused || done()) fail("the request is not paused");
  std::vector<float> row(next_logits_.begin(), next_logits_.end());
  mask(row);
  if (!std::all_of(row.begin(), row.end(), [](float logit) { return logit < INFINITY; }))
    fail("the processed logits have one that is infinite or not a number");
  if (*std::max_element(row.begin(), row.end()) == -INFINITY) fail("the processed logits allow no token");
  extend(row);
  paused = false;
}

void Job::extend(std::span<float> row) {
  if (tokens.size() < most_tokens) {
    tokens.push_back(top_logprobs_ ? sample_and_score(row) : sample(row));
    if (is_end(tokens.back())) finish = Finish::end_token;
  }
  if (!done() && tokens.size() == most_tokens) finish = limit_;
}

size_t Job::advance(std::span<const Drafted> drafts, std::span<float> draft_logits) {
  size_t node = 0;
  while (pick(node == 0 ? logits : draft_logits.subspan((node - 1) * logits.size(), logits.size()))) {
    const auto next = std::find_if(drafts.begin(), drafts.end(), [&](Drafted draft) {
      return draft.parent == node && draft.token == tokens.back();
    });
    if (next == drafts.end()) break;
    node = static_cast<size_t>(next - drafts.begin()) + 1;
  }
  return node;
}

void Job::settle() {
  replayed_ = minus_or_zero(unprocessed(), 1);
  if (!std::exchange(starts_again_, false)) return;
  takes_shortcuts = took_shortcut = false;
  release_memory();
}

void Job::release_memory() {
  cache.truncate(0);
  restores = false;
  replayed_ = 0;
  logits = std::vector<float>();
  if (scorer && !done() && tokens.size() == prompt_tokens) scorer->release();
}

}  // namespace noria
