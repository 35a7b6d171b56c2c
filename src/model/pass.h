#pragma once

#include "memory/store.h"
#include "model/rows.h"
#include "model/vectors.h"
#include "model/workspace.h"

namespace noria {

// What all passes over one model work with.
struct PassParts {
  const Architecture& model;
  const Vectors& vectors;
  WeightStore& store;
  Backend& backend;
  const Workspace& workspace;
};

// One pass under way, and the steps that all parts of a layer are made of. The virtual ones are those that a
// gradient must go back through, and those that depend on where earlier tokens and weights are kept.
class Pass : public PassParts {
 public:
  Pass(const PassParts& parts, std::span<const Row> tokens) : PassParts(parts), tokens(tokens) {}
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  virtual ~Pass() = default;

  std::span<const Row> tokens;
  size_t rows = tokens.size();  // Those still at work.
  double operations = 0;        // The multiplications and additions that the model needed.

  // Gradients add up in the order of the steps, which then must not depend on caches or on other rows.
  bool keeps_order = false;

  // The start of one of the workspace's matrices.
  Matrix active(Matrix room, size_t columns) const;
  Matrix angles(size_t rope) const;

  double attention_operations(const AttentionShape& shape) const;

  std::span<const Tiling::Entry> tiles_of(const Linear& linear) const;
  Tile lease(const Linear& linear, const Tiling::Entry& tile, size_t input_rows);

  // One tile's share of a product. `packed` holds `input` for the tile before, or nothing.
  void multiply(Matrix input, Operand& packed, const Linear& linear, const Tiling::Entry& tile,
                Matrix output);

  // Returns the part of `room` that it filled.
  virtual Matrix project(const Projection& projection, Matrix input, Matrix room);

  void mlp(const Mlp& parts, Matrix input, Matrix output);

  // output += scale * input * transposed(first) * second
  virtual void adapt(Matrix input, Matrix first, Matrix second, float scale, Matrix output);

  // These are the back end's.
  virtual void add(Matrix sum, Matrix addend) { backend.add(sum, addend); }
  virtual void norm(const Norm& parts, Heads input, Heads output);
  virtual void activate(Matrix values, Activation activation, Matrix factors, Matrix output);
  virtual void rotate(Heads heads, size_t rope);
  virtual void mix_rows(Matrix source, std::vector<Pick> picks, Matrix output);
  virtual void multiply_heads(Heads input, const Linear& linear, Tile tile, HeadWeights weights,
                              Heads output);

  // A copy, after which nothing reads the source. With a step of 0 it is repeated, and may be read.
  virtual void move_heads(Heads source, Heads destination) { backend.copy_heads(source, destination); }

  // A router has made these logits.
  virtual void note_routing(const Experts& /*experts*/, Matrix /*logits*/) {}

  // `mix_rows` with that router's weights as factors: those of one expert, or else all of each row's. The
  // source stays as it is for the rest of the layer.
  virtual void weigh_rows(Matrix source, std::vector<Pick> picks, Matrix output,
                          std::optional<size_t> expert);

  virtual void attend(const AttentionShape& shape, size_t layer, AttentionInput input, Matrix output) = 0;
  virtual void recur(const RecurrentShape& shape, size_t layer, const RecurrentInput& input,
                     Matrix output) = 0;

 protected:
  // The next tile that was announced, or what stands in for it.
  virtual Tile take_tile(const Linear& linear, const Tiling::Entry& tile) = 0;

  // Whether a tile comes in the format that it is stored in.
  virtual bool reads_tiles() const { return true; }

  // All tiles of one linear map, without its bias or its adapter.
  virtual void multiply_whole(Matrix input, Operand& packed, const Linear& linear, Matrix output);
};

// Has make_row(index, values) fill each row of a back end's matrix.
void upload_rows(Backend& backend, Matrix destination,
                 const std::function<void(size_t, std::span<float>)>& make_row);

// The workspace's `residual` is made by the first of these, and taken through a layer by the next two.
void embed(Pass& pass);
void start_layer(Pass& pass, size_t index);
void finish_layer(Pass& pass, size_t index);

// What follows the head's product, for the columns from `first_token` on.
void finish_logits(Pass& pass, size_t first_token, Matrix logits);

// Fills the workspace's `angles`.
void upload_angles(Pass& pass);

// These take the workspace's `normed` to its `mixed`.
void mix(Pass& pass, const Attention& parts, size_t layer);
void mix(Pass& pass, const LatentAttention& parts, size_t layer);
void mix(Pass& pass, const DeltaNet& parts, size_t layer);

// Takes `normed` through the chosen experts and any shared one, to `branch`.
void consult(Pass& pass, const Experts& experts, size_t layer);

}  // namespace noria
