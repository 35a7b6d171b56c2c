#pragma once

#include "model/pass.h"

namespace noria {

// A pass with sketched weights reads nothing. It needs a model without experts, and every tile or its sketch.
enum class Fidelity { exact, sketched };

// A pass whose sequences remember their earlier tokens.
class CachedPass final : public Pass {
 public:
  CachedPass(const PassParts& parts, const RowLayout& layout, Fidelity fidelity)
      : Pass(parts, layout.rows()), layout_(layout), fidelity_(fidelity) {}

  size_t dense_tiles_done() const { return dense_tiles_done_; }

  void attend(const AttentionShape& shape, size_t layer, AttentionInput input, Matrix output) override;
  void recur(const RecurrentShape& shape, size_t layer, const RecurrentInput& input, Matrix output) override;

 private:
  Tile take_tile(const Linear& linear, const Tiling::Entry& tile) override;
  bool reads_tiles() const override { return fidelity_ == Fidelity::exact; }

  const RowLayout& layout_;
  Fidelity fidelity_;
  size_t dense_tiles_done_ = 0;
};

}  // namespace noria
