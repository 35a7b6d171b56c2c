#include "engine/scorer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "base/sizes.h"

namespace noria {
namespace {

constexpr size_t block_size = Softmax::block_size;

// The reference's logits are read this many at a time.
constexpr size_t read_size = 32 * block_size;

}  // namespace

Scorer::Scorer(Scoring scoring, size_t tokens, size_t vocabulary)
    : scoring_(std::move(scoring)), tokens_(tokens), vocabulary_(vocabulary) {
  if (scoring_.first == 0 || scoring_.first > tokens)
    fail("the first token to score must be at a position from 1 to ", tokens, ", not ", scoring_.first);
  if (scoring_.top > vocabulary)
    fail("top must be at most the size of the vocabulary, ", vocabulary, ", not ", scoring_.top);
}

size_t Scorer::bytes() const {
  return count() * (2 * sizeof(float) + 1 + scoring_.top * sizeof(Alternative));
}

void Scorer::allocate() {
  scores_.logprobs.resize(count());
  scores_.is_top.resize(count());
  scores_.top.resize(count() * scoring_.top);
  if (!scoring_.reference) return;
  scores_.divergences.resize(count());
  scores_.agrees.resize(count());
}

Scores Scorer::take() {
  scores_.total = std::accumulate(scores_.logprobs.begin(), scores_.logprobs.end(), 0.0);
  return std::move(scores_);
}

Scorer::Row::Row(Scorer& scorer, size_t position, Token token)
    : scorer_(scorer),
      index_(position + 1 - scorer.scoring_.first),
      file_offset_((scorer.scoring_.first_row + index_) * scorer.vocabulary_),
      token_(token) {
  const Scoring& scoring = scorer.scoring_;
  scorer.allocate();
  top_ = Likeliest(std::span(scorer.scores_.top).subspan(index_ * scoring.top, scoring.top));
  if (scoring.reference) scoring.reference->expect(file_offset_, scorer.vocabulary_);
}

void Scorer::Row::add(size_t first_token, std::span<const float> logits) {
  if (const auto& record = scorer_.scoring_.record) record->write(file_offset_ + first_token, logits);
  const size_t end = first_token + logits.size();
  const auto token = static_cast<size_t>(token_);
  if (first_token <= token && token < end) logit_ = logits[token - first_token];

  for (size_t next = first_token; next < end;) {
    const size_t filled = next % block_size;
    const bool whole = filled == 0 && end - next >= block_size;
    const size_t count = whole ? std::min(round_down(end - next, block_size), read_size)
                               : std::min(end - next, block_size - filled);
    const auto part = logits.subspan(next - first_token, count);
    if (whole) {
      add_blocks(next, part);
    } else {
      const auto rest = std::copy(part.begin(), part.end(), partial_.begin() + filled);
      std::fill(rest, partial_.end(), Softmax::padding);
      if (rest == partial_.end() || next + count == scorer_.vocabulary_) add_blocks(next - filled, partial_);
    }
    next += count;
  }
  if (end == scorer_.vocabulary_) finish();
}

void Scorer::Row::add_blocks(size_t first_token, std::span<const float> logits) {
  for (size_t i = 0; i < logits.size(); i += block_size) {
    const auto block = logits.subspan(i).first<block_size>();
    const float largest = own_.add(block);
    if (largest > top_.least())
      top_.offer(first_token + i, block.first(std::min(block_size, scorer_.vocabulary_ - first_token - i)));
  }
  const auto& file = scorer_.scoring_.reference;
  if (!file) return;
  std::array<float, read_size> room;
  const auto stored = std::span(room).first(std::min(logits.size(), scorer_.vocabulary_ - first_token));
  file->read(file_offset_ + first_token, stored);
  std::fill_n(room.begin() + stored.size(), logits.size() - stored.size(), Softmax::padding);
  for (size_t i = 0; i < logits.size(); i += block_size)
    reference_.add(std::span(room).subspan(i).first<block_size>(), logits.subspan(i).first<block_size>());
}

void Scorer::Row::finish() {
  Scores& scores = scorer_.scores_;
  scorer_.is_finite_ = scorer_.is_finite_ && own_.is_finite();
  scores.logprobs[index_] = own_.logprob(logit_);
  scores.is_top[index_] = own_.best() == token_;
  for (Alternative& alternative : top_.sorted()) alternative.logprob = own_.logprob(alternative.logprob);
  if (!scorer_.scoring_.reference || !own_.is_finite()) return;
  if (!reference_.is_finite()) fail("the reference's logits are not finite: their file is damaged");
  scores.divergences[index_] = static_cast<float>(reference_.divergence(own_));
  scores.agrees[index_] = reference_.best() == own_.best();
}

}  // namespace noria
