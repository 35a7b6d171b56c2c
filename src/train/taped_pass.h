#pragma once

#include <map>

#include "train/micro_batch.h"
#include "train/tape.h"

namespace noria {

// Takes each step as any pass does, and records how a gradient goes back through it.
class TapedPass final : public MicroPass {
 public:
  // Nothing needs the product of `skipped`, which may be null.
  TapedPass(const PassParts& parts, const MicroBatch& batch, StageTiles& tiles, const LayerPages& pages,
            Tape& tape, const Linear* skipped)
      : MicroPass(parts, batch, tiles, pages), tape_(tape), skipped_(skipped) {
    tape.begin_micro_batch();
  }

  // Takes the gradient in the tape's residual back through all that was recorded.
  void go_back();

  Matrix project(const Projection& projection, Matrix input, Matrix room) override;
  void adapt(Matrix input, Matrix first, Matrix second, float scale, Matrix output) override;
  void add(Matrix sum, Matrix addend) override;
  void norm(const Norm& parts, Heads input, Heads output) override;
  void activate(Matrix values, Activation activation, Matrix factors, Matrix output) override;
  void rotate(Heads heads, size_t rope) override;
  void mix_rows(Matrix source, std::vector<Pick> picks, Matrix output) override;
  void multiply_heads(Heads input, const Linear& linear, Tile tile, HeadWeights weights,
                      Heads output) override;
  void move_heads(Heads source, Heads destination) override;
  void note_routing(const Experts& experts, Matrix logits) override;
  void weigh_rows(Matrix source, std::vector<Pick> picks, Matrix output,
                  std::optional<size_t> expert) override;
  void attend(const AttentionShape& shape, size_t layer, AttentionInput input, Matrix output) override;
  void recur(const RecurrentShape& shape, size_t layer, const RecurrentInput& input, Matrix output) override;

 private:
  void multiply_whole(Matrix input, Operand& packed, const Linear& linear, Matrix output) override;
  MixBack mix_back(Matrix source, const std::vector<Pick>& picks, Matrix output);
  void route_back(const Experts& experts, Matrix logits, Matrix gradient);

  Tape& tape_;
  const Linear* skipped_;
  std::vector<const Linear*> used_;

  // The linear maps of a projection share a copy of their input.
  bool in_projection_ = false;
  Matrix projected_;

  // The gradients of a router's weights: for each row in the order of its picks, or by row and expert.
  std::vector<std::vector<float>> by_pick_;
  std::map<std::pair<size_t, size_t>, float> by_expert_;
};

}  // namespace noria
