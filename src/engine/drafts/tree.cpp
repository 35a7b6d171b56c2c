#include "engine/drafts/tree.h"

#include <algorithm>

namespace noria {

std::optional<size_t> DraftTree::child(size_t parent, Token token) const {
  for (size_t i = parent + 1; i < nodes_.size(); ++i) {
    if (nodes_[i].parent == parent && nodes_[i].token == token) return i;
  }
  return std::nullopt;
}

std::optional<size_t> DraftTree::add(size_t parent, Token token, float chance) {
  // Less than 1, so that a node always ranks below its parent.
  constexpr float surest = 0.998F;
  if (job_->is_end(token) || !can_grow(parent)) return std::nullopt;
  const size_t index = child(parent, token).value_or(nodes_.size());
  if (index == nodes_.size()) nodes_.push_back({token, parent, nodes_[parent].depth + 1, 0});
  Node& node = nodes_[index];
  node.chance = std::max(node.chance, std::min(chance, surest));
  node.reach = nodes_[parent].reach * node.chance;
  return index;
}

void DraftTree::update_reach() {
  std::vector<size_t> likeliest(job_->cache.is_recurrent() ? nodes_.size() : 0);
  for (size_t i = 1; i < likeliest.size(); ++i) {
    size_t& best = likeliest[nodes_[i].parent];
    if (best == 0 || nodes_[i].chance > nodes_[best].chance) best = i;
  }
  for (size_t i = 1; i < nodes_.size(); ++i) {
    Node& node = nodes_[i];
    node.reach =
        likeliest.empty() || likeliest[node.parent] == i ? nodes_[node.parent].reach * node.chance : 0;
  }
}

std::vector<Drafted> DraftTree::chosen() const {
  std::vector<Drafted> drafts;
  list_chosen(0, 0, drafts);
  return drafts;
}

void DraftTree::list_chosen(size_t node, size_t place, std::vector<Drafted>& drafts) const {
  std::vector<size_t> children;
  for (size_t i = node + 1; i < nodes_.size(); ++i) {
    if (nodes_[i].parent == node && nodes_[i].is_chosen) children.push_back(i);
  }
  std::stable_sort(children.begin(), children.end(),
                   [&](size_t a, size_t b) { return nodes_[a].reach > nodes_[b].reach; });
  for (const size_t index : children) {
    drafts.push_back({nodes_[index].token, place});
    list_chosen(index, drafts.size(), drafts);
  }
}

}  // namespace noria
