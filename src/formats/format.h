#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "formats/bf16.h"
#include "formats/f16.h"
#include "formats/f32.h"

namespace noria {

// Every weight format. Nothing else lists them.
using Formats = std::tuple<Bf16, F16, F32>;

// One of `Formats`, chosen at run time.
class Format {
 public:
  static constexpr size_t count = std::tuple_size_v<Formats>;

  template <class Wanted, size_t Index = 0>
  static constexpr Format of() {
    if constexpr (std::is_same_v<Wanted, std::tuple_element_t<Index, Formats>>) {
      return Format(Index);
    } else {
      return of<Wanted, Index + 1>();
    }
  }

  static std::array<Format, count> all() {
    std::array<Format, count> formats;
    for (size_t index = 0; index < count; ++index) formats[index] = Format(index);
    return formats;
  }

  static std::optional<Format> named(std::string_view name) {
    for (const Format format : all()) {
      if (format.name() == name) return format;
    }
    return std::nullopt;
  }

  constexpr Format() = default;

  // Calls `visitor` with a value of the format's own type.
  template <size_t Index = 0, class Visitor>
  constexpr auto visit(const Visitor& visitor) const {
    if constexpr (Index + 1 < count) {
      if (index_ != Index) return visit<Index + 1>(visitor);
    }
    return visitor(std::tuple_element_t<Index, Formats>{});
  }

  constexpr std::string_view name() const {
    return visit([](auto format) { return format.name; });
  }

  constexpr size_t row_bytes(size_t columns) const {
    return columns * visit([](auto format) { return format.value_bytes; });
  }

  void decode(const std::byte* row, size_t columns, float* values) const {
    visit([&](auto format) {
      for (size_t i = 0; i < columns; ++i) values[i] = format.decode(row + i * format.value_bytes);
    });
  }

  bool operator==(const Format&) const = default;

 private:
  explicit constexpr Format(size_t index) : index_(index) {}

  size_t index_ = 0;
};

// Which axis of a matrix its stored rows run along.
enum class Layout {
  output_major,  // [outputs, inputs], as most checkpoints store it
  input_major,   // [inputs, outputs]: GPT-2, and the transposed product of any matrix
};

// Stored rows of a weight, in memory. Plane 0 holds the values; the others hold scales and the like.
struct WeightView {
  static constexpr size_t most_planes = 4;

  Format format;
  Layout layout = Layout::output_major;
  size_t rows = 0;
  size_t columns = 0;
  std::array<const std::byte*, most_planes> planes{};

  size_t plane_bytes(size_t plane) const { return plane == 0 ? rows * format.row_bytes(columns) : 0; }
  size_t outputs() const { return layout == Layout::output_major ? rows : columns; }
  size_t inputs() const { return layout == Layout::output_major ? columns : rows; }
};

}  // namespace noria
