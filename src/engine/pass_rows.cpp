#include "engine/pass_rows.h"

#include <algorithm>

namespace noria {

PassRows::PassRows(const Schedule& schedule, size_t vocabulary, std::span<float> draft_logits)
    : schedule_(schedule), vocabulary_(vocabulary), draft_logits_(draft_logits) {
  for (const Schedule::Share& share : schedule.shares) {
    add_own_tokens(share);
    if (share.drafts.size() * vocabulary > draft_logits.size())
      throw std::logic_error("there are too many drafts");
    add_drafts(share, draft_logits);
    draft_logits = draft_logits.subspan(share.drafts.size() * vocabulary);
  }
}

void PassRows::add_own_tokens(const Schedule::Share& share) {
  Job& job = *share.job;
  for (size_t i = 0; i < share.rows; ++i) {
    const size_t position = job.cache.length() + i;
    const size_t earlier = destinations_.size();
    if (float* wanted = job.prompt_logits_at(position)) destinations_.emplace_back(asking_, wanted);
    if (job.samples_at(position)) {
      job.logits.resize(vocabulary_);
      destinations_.emplace_back(asking_, job.logits.data());
    }
    const bool scores = job.scorer && job.scorer->wants(position);
    if (scores) scored_.emplace_back(asking_, Scorer::Row(*job.scorer, position, job.tokens[position + 1]));
    const bool asks = scores || destinations_.size() > earlier;
    asking_ += asks ? 1 : 0;
    const auto parent = i > 0 ? std::optional(rows_.size() - 1) : std::nullopt;
    const bool is_stop =
        i + 1 == share.rows || std::binary_search(share.marks.begin(), share.marks.end(), position + 1);
    rows_.push_back({static_cast<size_t>(job.tokens[position]), position, &job.cache, parent, asks, is_stop});
  }
}

void PassRows::add_drafts(const Schedule::Share& share, std::span<float> logits) {
  const size_t root = rows_.size() - 1;
  for (const auto [token, parent] : share.drafts) {
    destinations_.emplace_back(asking_++, &logits[(rows_.size() - 1 - root) * vocabulary_]);
    rows_.push_back({static_cast<size_t>(token), rows_[root + parent].position + 1, &share.job->cache,
                     root + parent, true});
    share.job->took_shortcut = true;
  }
}

void PassRows::deliver(size_t first_token, Matrix logits) {
  for (const auto& [row, destination] : destinations_)
    std::copy_n(logits.row(row), logits.columns, destination + first_token);
  for (auto& [row, score] : scored_) score.add(first_token, {logits.row(row), logits.columns});
}

PassRows::Outcome PassRows::commit(const RowLayout& layout, PrefixCache& prefixes) const {
  Outcome outcome;
  size_t first_row = 0;
  std::span<float> logits = draft_logits_;
  for (const auto& [job, rows, marks, drafts] : schedule_.shares) {
    for (const size_t length : marks) {
      KvCache copy = job->cache;
      copy.commit(length - copy.length());
      prefixes.keep(job->tokens, std::move(copy));
    }
    const size_t root = first_row + rows - 1;
    const size_t known = job->tokens.size();
    const bool advances = rows == job->unprocessed();
    const size_t node = advances ? job->advance(drafts, logits) : 0;
    // A recurrent state is kept only before the drafts and after them all. Right ones go again in the next
    // pass.
    layout.commit(job->cache.is_recurrent() && node < drafts.size() ? root : root + node);
    if (advances) job->settle();
    outcome.tokens += job->tokens.size() - known;
    outcome.accepted += rows_[root + node].position - rows_[root].position;
    first_row += rows + drafts.size();
    logits = logits.subspan(drafts.size() * vocabulary_);
  }
  return outcome;
}

}  // namespace noria
