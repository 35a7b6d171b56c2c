#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "formats/awq.h"
#include "formats/bf16.h"
#include "formats/f16.h"
#include "formats/f32.h"
#include "formats/fp8.h"
#include "formats/gptq.h"
#include "formats/iq4_nl.h"
#include "formats/iq4_xs.h"
#include "formats/mxfp4.h"
#include "formats/nf4.h"
#include "formats/packed_integers.h"
#include "formats/q2_k.h"
#include "formats/q3_k.h"
#include "formats/q4_0.h"
#include "formats/q4_1.h"
#include "formats/q4_k.h"
#include "formats/q5_0.h"
#include "formats/q5_1.h"
#include "formats/q5_k.h"
#include "formats/q6_k.h"
#include "formats/q8_0.h"

namespace noria {

// Every weight format. Nothing else lists them.
using Formats =
    std::tuple<Bf16, F16, F32, Fp8, Mxfp4, Mxfp4Gguf, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K,
               Q6_K, Iq4Nl, Iq4Xs, Gptq, GptqNibbles, Awq, PackedIntegers, PackedNibbles, Nf4>;

// One whose values stand alone, with no scales.
template <class Stored>
concept PlainFormat = requires {
  Stored::encode(0.0F);
};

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

  constexpr bool is_plain() const {
    return visit([](auto format) { return PlainFormat<decltype(format)>; });
  }

  constexpr bool is_packed() const {
    return visit([](auto format) { return PackedFormat<decltype(format)>; });
  }

  // The nearest value that a plain format holds. Others leave it as it is.
  float rounded(float value) const {
    return visit([&](auto format) {
      if constexpr (PlainFormat<decltype(format)>) {
        const auto stored = format.encode(value);
        return format.decode(reinterpret_cast<const std::byte*>(&stored));
      }
      return value;
    });
  }

  // A row's length is a multiple of this.
  constexpr size_t column_unit() const {
    return visit([](auto format) -> size_t {
      if constexpr (BlockFormat<decltype(format)>) return format.block_values;
      return PackedFormat<decltype(format)> ? run_values : 1;
    });
  }

  // The bytes of a row's values, which are plane 0. A packed format counts at its usual 4 bits.
  constexpr size_t row_bytes(size_t columns) const {
    return visit([&](auto format) {
      if constexpr (BlockFormat<decltype(format)>) {
        return columns / format.block_values * format.block_bytes[0];
      } else if constexpr (PackedFormat<decltype(format)>) {
        return columns / 2;
      } else {
        return columns * format.value_bytes;
      }
    });
  }

  bool operator==(const Format&) const = default;

 private:
  explicit constexpr Format(size_t index) : index_(index) {}

  size_t index_ = 0;
};

}  // namespace noria
