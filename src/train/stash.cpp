#include "train/stash.h"

#include <algorithm>

namespace noria {
namespace {

// Calls visit(floats before it, part, room for its values) for parts of a matrix.
template <class Visit>
void in_parts(Matrix matrix, const Visit& visit) {
  const size_t step = std::max<size_t>(Stash::transfer_bytes / sizeof(float) / matrix.columns, 1);
  std::vector<float> values;
  for (size_t first = 0; first < matrix.rows; first += step) {
    const Matrix part = matrix.row_range(first, std::min(step, matrix.rows - first));
    values.resize(part.rows * part.columns);
    visit(first * matrix.columns, part, std::span(values));
  }
}

}  // namespace

void Stash::write(size_t offset, std::span<const float> values) {
  const size_t kept = in_memory(offset, values.size());
  if (kept > 0) std::copy_n(values.data(), kept, address(offset));
  if (kept == values.size()) return;
  if (!file_) file_ = SpillFile::create(folder_, 0, "training state");
  file_->writer().write(place_in_file(offset + kept), std::as_bytes(values.subspan(kept)));
}

void Stash::read(size_t offset, std::span<float> values) const {
  const size_t kept = in_memory(offset, values.size());
  if (kept > 0) std::copy_n(address(offset), kept, values.data());
  if (kept < values.size())
    file_->reader().read(place_in_file(offset + kept), values.subspan(kept).size_bytes(), &values[kept]);
}

void Stash::write(size_t offset, Backend& backend, Matrix source) {
  in_parts(source, [&](size_t before, Matrix part, std::span<float> values) {
    const Matrix host = backend.fetch(part);
    for (size_t row = 0; row < host.rows; ++row)
      std::copy_n(host.row(row), host.columns, &values[row * host.columns]);
    write(offset + before, values);
  });
}

void Stash::read(size_t offset, Backend& backend, Matrix destination) const {
  in_parts(destination, [&](size_t before, Matrix part, std::span<float> values) {
    read(offset + before, values);
    backend.upload(values, part);
  });
}

}  // namespace noria
