#include "compress/converter.h"

#include <stdexcept>

namespace noria {
namespace {

// Enough for direct reads to reach the disk's speed, and little enough to stop at once.
constexpr size_t usual_read = 2 * MiB;

// Scales that rows share may add a row of them at either end.
size_t room_for_rows(const Weight& matrix, size_t rows) {
  size_t room = 0;
  for (const Extent& extent : matrix.extents)
    room += File::room_for(extent.pitch.bytes(rows) + extent.pitch.stride);
  return room;
}

// A matrix that is transposed is read in whole blocks of its inputs.
size_t rows_per_read(const Conversion& conversion) {
  const size_t unit = conversion.transposes ? run_values : 1;
  const size_t rows = round_down(usual_read / conversion.source.extents.front().pitch.stride, unit);
  return std::min(std::max(rows, unit), conversion.source.rows);
}

// As integers, magnitudes keep their order, and NaNs come last.
void check_values(const Conversion& conversion, std::span<const float> values) {
  int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, same_bits<int32_t>(value) & INT32_MAX);
  const auto magnitude = same_bits<float>(largest);
  const auto refuse = [&](const auto&... reason) {
    fail(conversion.source.extents.front().file->name(), ": tensor ", conversion.name, reason...);
  };
  if (!std::isfinite(magnitude)) refuse(" has a weight that is not a finite number");
  if (!conversion.format.is_plain() && magnitude > largest_encodable)
    refuse(" has a weight of size ", magnitude, ", which is too large to compress");
}

class OnCore {
 public:
  explicit OnCore(Crew& crew) : crew_(crew) { crew_.cores.acquire(); }
  OnCore(const OnCore&) = delete;
  OnCore& operator=(const OnCore&) = delete;
  ~OnCore() { crew_.cores.release(); }

 private:
  Crew& crew_;
};

}  // namespace

void encode(Format format, std::span<const float> values, std::byte* result) {
  format.visit([&](auto stored) {
    using Stored = decltype(stored);
    if constexpr (PlainFormat<Stored>) {
      for (size_t i = 0; i < values.size(); ++i) {
        const auto value = Stored::encode(values[i]);
        memcpy(result + i * sizeof value, &value, sizeof value);
      }
    } else if constexpr (requires { &Stored::encode_block; }) {
      for (size_t i = 0; i < values.size() / Stored::block_values; ++i)
        Stored::encode_block(&values[i * Stored::block_values], result + i * Stored::block_bytes[0]);
    } else {
      throw std::logic_error("this format has no encoder");
    }
  });
}

void Buffers::make_room_for(const Conversion& conversion) {
  const size_t rows = rows_per_read(conversion);
  source = std::max(source, room_for_rows(conversion.source, rows));
  values = std::max(values,
                    (conversion.transposes ? run_values * run_values : conversion.columns()) * sizeof(float));
  result = std::max(result, (conversion.transposes ? run_values : rows) * conversion.row_bytes());
}

size_t Buffers::footprint() const {
  return Mapping::footprint(source) + Mapping::footprint(values) + Mapping::footprint(result);
}

// Each piece of a transposed matrix reads all of it, so those are as large as they can be.
size_t Buffers::piece_rows(const Conversion& conversion) const {
  return conversion.transposes ? result / conversion.row_bytes() : rows_per_read(conversion);
}

Converter::Converter(const Buffers& buffers, Crew& crew)
    : source_(buffers.source), values_(buffers.values), result_(buffers.result), crew_(crew) {}

std::span<const std::byte> Converter::convert(const Piece& piece) {
  const Weight matrix = piece.conversion->source_matrix(piece.matrix);
  if (piece.conversion->transposes) {
    convert_columns(piece, matrix);
  } else {
    convert_rows(piece, matrix);
  }
  return {result_.data(), piece.rows * piece.conversion->row_bytes()};
}

void Converter::convert_rows(const Piece& piece, const Weight& matrix) {
  const Conversion& conversion = *piece.conversion;
  const WeightView stored = matrix.row_range(piece.first_row, piece.rows).stream(source_.data());
  const OnCore on_core(crew_);
  const std::span<const float> row_values(values(), stored.columns);
  for (size_t row = 0; row < stored.rows; ++row) {
    stored.decode_row(row, values());
    check_values(conversion, row_values);
    encode(conversion.format, row_values, result_.data() + row * conversion.row_bytes());
  }
  crew_.weights_done += stored.rows * stored.columns;
}

// Only plain formats are stored the other way round. They are turned a small square at a time.
void Converter::convert_columns(const Piece& piece, const Weight& matrix) {
  const Conversion& conversion = *piece.conversion;
  const size_t step = rows_per_read(conversion);
  const size_t row_bytes = conversion.row_bytes();
  for (size_t first = 0; first < matrix.rows && !crew_.stopping; first += step) {
    const WeightView band =
        matrix.row_range(first, std::min(step, matrix.rows - first)).stream(source_.data());
    const OnCore on_core(crew_);
    for (size_t top = 0; top < band.rows; top += run_values) {
      const size_t height = std::min(run_values, band.rows - top);
      std::byte* const result = result_.data() + conversion.format.row_bytes(first + top);
      for (size_t left = 0; left < piece.rows; left += run_values) {
        const WeightView square =
            band.column_range(piece.first_row + left, std::min(run_values, piece.rows - left));
        for (size_t i = 0; i < height; ++i) square.decode_row(top + i, values() + i * run_values);
        for (size_t column = 0; column < square.columns; ++column) {
          std::array<float, run_values> run{};
          for (size_t i = 0; i < height; ++i) run[i] = values()[i * run_values + column];
          check_values(conversion, run);
          encode(conversion.format, {run.data(), height}, result + (left + column) * row_bytes);
        }
      }
    }
    crew_.weights_done += band.rows * piece.rows;
  }
}

}  // namespace noria
