#include "engine/job.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace noria {
namespace {

void check_prompt(std::span<const Token> prompt, size_t answer_room, const Blueprint& blueprint) {
  const Plan& plan = blueprint.plan;
  if (prompt.empty()) fail("the prompt has no tokens");
  const size_t needed = prompt.size() + answer_room;
  if (needed > plan.model_context) {
    fail("the prompt has ", prompt.size(), " tokens, which does not fit the context of ", plan.model_context,
         answer_room > 0 ? " with an answer" : "");
  }
  if (needed > plan.context) {
    fail("the prompt has ", prompt.size(), " tokens, but this memory budget has room for a context of ",
         plan.context, "; it needs at least ", divide_up(blueprint.budget.least_for(needed), MiB), "M");
  }
  for (const Token token : prompt) {
    if (token < 0 || static_cast<size_t>(token) >= plan.vocabulary) {
      fail("token id ", token, " is outside the vocabulary of ", plan.vocabulary);
    }
  }
}

bool all_finite(std::span<const float> values) {
  // A count, unlike a search, is vectorised.
  return std::count_if(values.begin(), values.end(), [](float value) { return !std::isfinite(value); }) == 0;
}

}  // namespace

Job::Job(Request request, const Blueprint& blueprint, Backend& backend)
    : tokens(std::move(request.prompt)),
      prompt_tokens(tokens.size()),
      reported_tokens(tokens.size()),
      cache(backend, blueprint.budget.needs().kv_layers),
      prompt_logits(request.prompt_logits),
      sampler_(blueprint.generation.sampler(request.sampling)),
      end_tokens_(request.end_tokens.value_or(blueprint.generation.end_tokens())) {
  check_prompt(tokens, request.max_tokens == 0U ? 0 : 1, blueprint);
  if (!prompt_logits.empty() && prompt_logits.size() != prompt_tokens * blueprint.plan.vocabulary) {
    fail("prompt_logits must hold one float for each token of the prompt and of the vocabulary");
  }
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
      fail("this memory budget has no room for the scores of ", scorer->count(),
           " tokens; it needs at least ", divide_up(least, MiB), "M");
    }
  }
  const bool scores = scorer && scorer->count() > 0;
  if (most_tokens == prompt_tokens && prompt_logits.empty() && !scores) finish = limit_;
}

void Job::advance() {
  if (!all_finite(logits) || !all_finite(std::exchange(prompt_logits, {})) ||
      (scorer && !scorer->is_finite())) {
    error = "the model's logits are not finite: its weights are damaged, or its activations overflow";
  } else if (tokens.size() < most_tokens) {
    tokens.push_back(sampler_.pick(logits, tokens));
    if (std::find(end_tokens_.begin(), end_tokens_.end(), tokens.back()) != end_tokens_.end()) {
      finish = Finish::end_token;
    }
  }
  if (!done() && tokens.size() == most_tokens) finish = limit_;
  if (done()) release_memory();
}

void Job::release_memory() {
  cache.truncate(0);
  logits = std::vector<float>();
  if (scorer && !done()) scorer->release();
}

}  // namespace noria
