#include "model/cached_pass.h"

namespace noria {

void CachedPass::attend(const AttentionShape& shape, size_t layer, AttentionInput input, Matrix output) {
  std::vector<KvRun> runs = layout_.runs(layer);
  input.softmax = workspace.softmax;
  for (const std::span<const KvRun> own : by_sequence(runs)) {
    for (size_t left = layout_.sequence_of(own.front()).spilled(layer).size(); left > 0; --left)
      backend.attend_to_window(shape, {own.begin(), own.end()}, store.pages().lease(), input, output);
  }
  backend.attend(shape, std::move(runs), input, output);
}

void CachedPass::recur(const RecurrentShape& shape, size_t layer, const RecurrentInput& input,
                       Matrix output) {
  for (size_t stage = 0; stage < layout_.stages(); ++stage)
    backend.recur(shape, layout_.runs(layer, stage), input, output);
}

Tile CachedPass::take_tile(const Linear& linear, const Tiling::Entry& tile) {
  if (fidelity_ == Fidelity::sketched) {
    std::optional<Tile> found = store.find_for_draft(tile);
    if (!found) throw std::logic_error("a tile is neither resident nor sketched");
    return std::move(*found);
  }
  if (linear.routed) return store.experts().lease(tile);
  ++dense_tiles_done_;
  return store.lease(tile);
}

}  // namespace noria
