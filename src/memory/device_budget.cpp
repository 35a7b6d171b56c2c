#include "memory/device_budget.h"

namespace noria {
namespace {

// KV may take this share from weights. If they all fit, it also gets what a usual pass leaves.
constexpr size_t page_share = 4;
constexpr size_t usual_rows = 1024;

}  // namespace

DeviceBudget::DeviceBudget(size_t bytes, size_t fixed_bytes, size_t row_bytes, size_t slab_bytes,
                           double page_slack, const Both<Tiling>& tilings)
    : bytes_(bytes),
      fixed_bytes_(fixed_bytes),
      row_bytes_(row_bytes),
      slab_bytes_(slab_bytes),
      page_slack_(page_slack),
      segments_(tilings.dense.segments().begin(), tilings.dense.segments().end()),
      dense_segments_(segments_.size()) {
  segments_.insert(segments_.end(), tilings.experts.segments().begin(), tilings.experts.segments().end());
  size_t all = usual_rows * row_bytes;
  for (const size_t segment : segments_) all += round_up(segment, cuda::granule);
  const size_t spare = minus_or_zero(bytes, least());
  page_room_ = round_down(std::max(spare / page_share, minus_or_zero(spare, all)), slab_bytes);
}

size_t DeviceBudget::pass_rows() const {
  const size_t spare_rows = minus_or_zero(bytes_, least() + page_room_) / row_bytes_;
  return std::min(Budget::row_step + round_down(spare_rows, Budget::row_step), cuda::Sizes::usual_rows);
}

size_t DeviceBudget::segments(size_t page_bytes, size_t slab_bytes, size_t rows) const {
  const auto places = static_cast<size_t>(page_slack_ * static_cast<double>(page_bytes));
  // A slab wastes less than a ninth of itself.
  const size_t pages = std::min(page_room_, std::max(round_up(places + places / 8, slab_bytes_), slab_bytes));
  size_t taken = fixed_bytes_ + rows * row_bytes_ + pages;
  for (size_t count = 0; count < segments_.size(); ++count) {
    taken += round_up(segments_[count], cuda::granule);
    if (taken > bytes_) return count;
  }
  return segments_.size();
}

Both<size_t> DeviceBudget::split(size_t segments) const {
  return {std::min(segments, dense_segments_), minus_or_zero(segments, dense_segments_)};
}

Both<size_t> DeviceBudget::lasting_tile_room() const {
  Both<size_t> room;
  for (size_t i = segments(0, page_room_, pass_rows()); i-- > 0;)
    (i < dense_segments_ ? room.dense : room.experts) += segments_[i];
  return room;
}

}  // namespace noria
