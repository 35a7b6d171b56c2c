#pragma once

#include <array>
#include <string>
#include <vector>

#include "formats/view.h"

namespace noria::testing {

// Stored rows of any format, with values of about 1, each plane at an odd address.
class RandomWeight {
 public:
  // `columns` is a multiple of the format's unit. `variant` chooses among the settings that it leaves open.
  RandomWeight(Format format, Layout layout, size_t rows, size_t columns, size_t variant = 0);
  RandomWeight(const RandomWeight&) = delete;
  RandomWeight& operator=(const RandomWeight&) = delete;

  const WeightView& view() const { return view_; }

  // [outputs, inputs], from the scalar decoder. The Python tests hold that against each format's makers.
  std::vector<float> values() const;

 private:
  void add_plane(const std::string& bytes, Pitch pitch);
  void add_noise(Pitch pitch);
  void add_scales(Pitch pitch, float size);
  void add_order(size_t count, Pitch pitch);
  template <class Stored>
  void add_blocks();
  void add_packed(size_t variant);

  WeightView view_;
  std::array<std::string, WeightView::most_planes> planes_;
  size_t plane_count_ = 0;
};

}  // namespace noria::testing
