#pragma once

#include "model/pass.h"
#include "noria/train.h"
#include "train/stage_tiles.h"

namespace noria {

// Whole examples that go through a layer together. An example's tokens after its last label play no part.
struct MicroBatch {
  // There is a KV page for every so many rows, which limits only batches of very short examples.
  static constexpr size_t rows_per_page = 32;
  static constexpr size_t pages_for(size_t rows) { return divide_up(rows, rows_per_page); }

  // In order, each of at most `most_rows`.
  static std::vector<MicroBatch> deal(std::span<const Example> examples, size_t most_rows);

  struct Label {
    size_t row = 0;
    size_t token = 0;
  };

  size_t first_row = 0;  // In the step.
  std::vector<Row> rows;
  std::vector<size_t> lengths;
  std::vector<Label> labels;
};

// What the sequences of a micro-batch remember within one layer.
struct LayerPages {
  static constexpr size_t buffers = 1;
  static size_t row_bytes(const Architecture& model);
  static size_t fixed_bytes(const Architecture& model);

  LayerPages(const Architecture& model, Backend& backend, size_t rows);

  std::vector<Buffer> attention;
  std::vector<Buffer> recurrent;  // For one sequence at a time: each key head's zeros, and its last state.
};

// A pass whose sequences begin in it, and need their KV for one layer only.
class MicroPass : public Pass {
 public:
  MicroPass(const PassParts& parts, const MicroBatch& batch, StageTiles& tiles, const LayerPages& pages)
      : Pass(parts, batch.rows), batch(batch), tiles(tiles), pages_(pages) {
    keeps_order = true;
  }

  void attend(const AttentionShape& shape, size_t layer, AttentionInput input, Matrix output) override;
  void recur(const RecurrentShape& shape, size_t layer, const RecurrentInput& input, Matrix output) override;

  const MicroBatch& batch;
  StageTiles& tiles;

 private:
  Tile take_tile(const Linear& linear, const Tiling::Entry& tile) final {
    return linear.routed ? store.experts().lease(tile) : tiles.lease(tile);
  }

  const LayerPages& pages_;
};

}  // namespace noria
