#include "engine/prefix_cache.h"

#include <algorithm>
#include <utility>

namespace noria {
namespace {

bool starts_with(std::span<const Token> tokens, std::span<const Token> start) {
  return start.size() <= tokens.size() && start.back() == tokens[start.size() - 1] &&
         std::equal(start.begin(), start.end(), tokens.begin());
}

}  // namespace

size_t PrefixSearch::consider(std::span<const Token> tokens, const KvCache& sequence) {
  const size_t most = std::min(tokens.size(), tokens_.size());
  if (most <= reusable_ || tokens[reusable_] != tokens_[reusable_]) return 0;
  const auto end = tokens.begin() + static_cast<ptrdiff_t>(most);
  const auto common =
      static_cast<size_t>(std::mismatch(tokens.begin(), end, tokens_.begin()).first - tokens.begin());
  if (common <= reusable_) return 0;
  longest_common_ = std::max(longest_common_, common);
  if (const size_t length = sequence.reusable(common); length > reusable_) {
    reusable_ = length;
    best_ = &sequence;
  }
  return common;
}

void PrefixSearch::share_with(KvCache& sequence) const {
  if (reusable_ <= sequence.length()) return;
  sequence = *best_;
  sequence.truncate(reusable_);
}

void PrefixCache::keep(std::span<const Token> tokens, KvCache sequence) {
  if (sequence.length() == 0) return;
  sequence.truncate(sequence.length());
  tokens = tokens.first(sequence.length());
  const bool forgets = KvCache::forgets(sequence.pool().layers());
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const bool is_covered =
        (!forgets || entry->tokens.size() == tokens.size()) && starts_with(tokens, entry->tokens);
    entry = is_covered ? drop(entry) : std::next(entry);
  }
  entries_.push_back({{tokens.begin(), tokens.end()}, std::move(sequence)});
  record_bytes_ += entries_.back().record_bytes();
  if (entries_.size() > most_entries) drop_oldest();
  is_trimmed_ = false;
}

PrefixSearch PrefixCache::search(PrefixSearch search) {
  std::for_each(entries_.rbegin(), entries_.rend(),
                [&](const Entry& entry) { search.consider(entry.tokens, entry.sequence); });
  const auto is_best = [&](const Entry& entry) { return &entry.sequence == search.best(); };
  if (const auto best = std::find_if(entries_.begin(), entries_.end(), is_best); best != entries_.end())
    entries_.splice(entries_.end(), entries_, best);
  return search;
}

void PrefixCache::trim(size_t room) {
  if (std::exchange(is_trimmed_, true) || entries_.empty()) return;
  // Dropping an entry leaves a larger share of its pages to the others.
  for (bool fits = false; !fits;) {
    size_t kept = 0;
    size_t bytes = 0;
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry, ++kept) {
      bytes += entry->record_bytes() + entry->sequence.share_of_pages();
      if (bytes > room && kept >= left_by_a_request()) break;
    }
    fits = kept == entries_.size();
    while (entries_.size() > kept) drop_oldest();
  }
}

bool PrefixCache::drop_oldest() {
  if (entries_.empty()) return false;
  drop(entries_.begin());
  return true;
}

bool PrefixCache::spill_latest() {
  if (entries_.empty() || entries_.size() > left_by_a_request()) return false;
  return std::any_of(entries_.rbegin(), entries_.rend(),
                     [&](Entry& entry) { return spill_with(entry.sequence); });
}

bool PrefixCache::spill_with(KvCache& sequence) {
  std::vector<KvCache*> others;
  for (Entry& entry : entries_) others.push_back(&entry.sequence);
  const bool spilled = sequence.spill(others);
  record_bytes_ = 0;
  for (const Entry& entry : entries_) record_bytes_ += entry.record_bytes();
  return spilled;
}

bool PrefixCache::drop_older() {
  return !entries_.empty() && entries_.size() > left_by_a_request() && drop_oldest();
}

std::list<PrefixCache::Entry>::iterator PrefixCache::drop(std::list<Entry>::iterator entry) {
  record_bytes_ -= entry->record_bytes();
  return entries_.erase(entry);
}

}  // namespace noria
