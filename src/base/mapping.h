#pragma once

#include <cstddef>

#include "base/sizes.h"

namespace noria {

// Zeroed memory straight from the kernel. It is resident only once touched and is returned at once when
// freed, which malloc does not promise. Large mappings use huge pages, which direct reads need for speed.
class Mapping {
 public:
  static constexpr size_t huge_page = 2 * MiB;

  // The most that a mapping of this size adds to the process's resident size.
  static size_t footprint(size_t bytes);

  Mapping() = default;
  explicit Mapping(size_t bytes);
  Mapping(Mapping&& other) noexcept;
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  // Address space alone, of any size. `resize` makes its start usable.
  static Mapping reserve(size_t bytes);

  // Keeps the first `bytes` usable and unchanged, and gives the memory after them back.
  void resize(size_t bytes);

  // Makes its huge pages resident now, and spoils what they held.
  void take_huge_pages();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
  size_t reserved_ = 0;
};

}  // namespace noria
