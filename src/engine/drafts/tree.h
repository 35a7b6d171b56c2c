#pragma once

#include <array>
#include <optional>
#include <vector>

#include "engine/job.h"

namespace noria {

// Guesses at one job's next tokens, each with its chance of being right.
class DraftTree {
 public:
  // A draft model's best scores for the token after a node.
  using Scores = std::array<Alternative, 8>;

  struct Node {
    Token token = 0;
    size_t parent = 0;
    size_t depth = 0;
    float chance = 1;  // If its parent is right.
    float reach = 1;   // That it and all before it are.
    std::optional<size_t> lookup_kind{};
    std::optional<Scores> scores{};
    size_t row = 0;  // In the draft model's passes, once it has scores.
    bool is_chosen = false;
  };

  explicit DraftTree(const Job& job) : job_(&job), known_(job.tokens.size()), nodes_{{job.tokens.back()}} {}

  // The root comes first, and each node after its parent.
  std::vector<Node>& nodes() { return nodes_; }
  const std::vector<Node>& nodes() const { return nodes_; }

  std::optional<size_t> child(size_t parent, Token token) const;

  // Whether the answer could go on for long enough that a draft after this node would save a pass.
  bool can_grow(size_t node) const { return known_ + nodes_[node].depth + 1 < job_->most_tokens; }

  // Returns the child, or nothing for a token that would end the answer. A known one keeps the larger chance.
  std::optional<size_t> add(size_t parent, Token token, float chance);

  // Call after chances have changed. For a recurrent job, only the likeliest chain keeps any reach.
  void update_reach();

  // Depth first and the likeliest first, so that the likeliest rows follow each other.
  std::vector<Drafted> chosen() const;

  // Calls visit(node, the token that followed it) for each node that the job has since gone through.
  template <class Visit>
  void follow(const Visit& visit) const {
    std::optional<size_t> node = 0;
    for (size_t position = known_; node && position < job_->tokens.size(); ++position) {
      visit(*node, job_->tokens[position]);
      node = child(*node, job_->tokens[position]);
    }
  }

 private:
  void list_chosen(size_t node, size_t place, std::vector<Drafted>& drafts) const;

  const Job* job_;
  size_t known_;
  std::vector<Node> nodes_;
};

}  // namespace noria
