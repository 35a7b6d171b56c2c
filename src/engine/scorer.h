#pragma once

#include <array>
#include <span>

#include "engine/likeliest.h"
#include "engine/softmax.h"
#include "noria/scoring.h"

namespace noria {

// One request's scores. Scoring a position again gives the same bits, so any pass may be repeated.
class Scorer {
 public:
  // Scores one token from logits that arrive in order, in windows of any width. It lasts for one pass.
  class Row {
   public:
    // For the logits after `position`, which predict `token`.
    Row(Scorer& scorer, size_t position, Token token);

    // The last window completes the score.
    void add(size_t first_token, std::span<const float> logits);

   private:
    void add_blocks(size_t first_token, std::span<const float> logits);
    void finish();

    Scorer& scorer_;
    size_t index_;  // Among the scored tokens.
    size_t file_offset_;
    Token token_;
    float logit_ = 0;
    Softmax own_;
    Softmax reference_;
    Likeliest top_;
    std::array<float, Softmax::block_size> partial_{};  // A block that the end of a window cut.
  };

  // Checks what is asked of a prompt with this many tokens.
  Scorer(Scoring scoring, size_t tokens, size_t vocabulary);

  // Whether the logits after this position are needed.
  bool wants(size_t position) const { return position + 1 >= scoring_.first && position + 1 < tokens_; }
  size_t first() const { return scoring_.first; }
  size_t count() const { return tokens_ - scoring_.first; }

  // What the scores take, from the first Row until `release`.
  size_t bytes() const;
  void release() {
    scores_ = {};
    is_finite_ = true;
  }

  bool is_finite() const { return is_finite_; }

  // Call once, when every position has been scored.
  Scores take();

 private:
  void allocate();

  Scoring scoring_;
  size_t tokens_;
  size_t vocabulary_;
  Scores scores_;
  bool is_finite_ = true;
};

}  // namespace noria
