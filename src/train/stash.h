#pragma once

#include <filesystem>
#include <span>

#include "backend/backend.h"
#include "base/mapping.h"
#include "memory/spill_file.h"

namespace noria {

// Floats that wait for a later part of a step. The first so many stay in memory, and the rest go to a disk.
// Offsets count floats.
class Stash {
 public:
  // What a move to or from a back end takes, on each side.
  static constexpr size_t transfer_bytes = MiB;

  Stash(size_t memory_bytes, std::filesystem::path folder)
      : memory_(memory_bytes), folder_(std::move(folder)) {}

  void write(size_t offset, std::span<const float> values);
  void read(size_t offset, std::span<float> values) const;

  // The same for a back end's rows, which lie back to back here.
  void write(size_t offset, Backend& backend, Matrix source);
  void read(size_t offset, Backend& backend, Matrix destination) const;

 private:
  size_t in_memory(size_t offset, size_t count) const {
    return std::min(count, minus_or_zero(memory_.size() / sizeof(float), offset));
  }
  float* address(size_t offset) const { return reinterpret_cast<float*>(memory_.data()) + offset; }
  size_t place_in_file(size_t offset) const {
    return offset * sizeof(float) - round_down(memory_.size(), sizeof(float));
  }

  Mapping memory_;
  std::filesystem::path folder_;
  std::shared_ptr<SpillFile> file_;
};

}  // namespace noria
