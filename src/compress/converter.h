#pragma once

#include <atomic>
#include <semaphore>
#include <span>

#include "base/mapping.h"
#include "compress/recipe.h"

namespace noria {

// Some written rows of one matrix.
struct Piece {
  const Conversion* conversion = nullptr;
  size_t matrix = 0;
  size_t first_row = 0;
  size_t rows = 0;
  size_t offset = 0;  // In the file.
};

// The sizes of one converter's buffers. They change its speed, never its bytes.
struct Buffers {
  size_t source = 0;
  size_t values = 0;
  size_t result = 0;

  // Grows to the least that does for this tensor.
  void make_room_for(const Conversion& conversion);
  size_t footprint() const;

  // The most rows of a piece.
  size_t piece_rows(const Conversion& conversion) const;
};

// What the converters of one file share.
struct Crew {
  explicit Crew(unsigned threads) : cores(threads) {}

  std::counting_semaphore<> cores;  // There are more converters than cores, so that reads overlap arithmetic.
  std::atomic<size_t> weights_done = 0;
  std::atomic<bool> stopping = false;
};

// Reads, decodes and encodes pieces, on one thread.
class Converter {
 public:
  Converter(const Buffers& buffers, Crew& crew);

  // The result lasts until the next call. It is incomplete if the crew is stopping.
  std::span<const std::byte> convert(const Piece& piece);

 private:
  void convert_rows(const Piece& piece, const Weight& matrix);
  void convert_columns(const Piece& piece, const Weight& matrix);
  float* values() const { return reinterpret_cast<float*>(values_.data()); }

  Mapping source_;
  Mapping values_;
  Mapping result_;
  Crew& crew_;
};

// For a plain format, or whole blocks of one that has an encoder.
void encode(Format format, std::span<const float> values, std::byte* result);

}  // namespace noria
