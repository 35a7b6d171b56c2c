#pragma once

#include "backend/cpu/arithmetic.h"

// Turns weights that are stored value by value into what the matmul consumes: vectors that hold one word
// of `lanes` outputs.
namespace noria::cpu::NORIA_ISA {

// Stored rows of `bytes` each, `stride` apart.
struct Patch {
  const std::byte* start = nullptr;
  size_t stride = 0;
  size_t rows = 0;
  size_t bytes = 0;
};

// A panel is cut into strips of as many outputs as the registers hold: [strip][word][output].
constexpr size_t strip_outputs = Simd::kernel_vectors * lanes;

inline uint32_t* panel_column(uint32_t* panel, size_t output) {
  return panel + round_down(output, strip_outputs) * panel_words + output % strip_outputs;
}

template <class Source>
void decode_by_columns(Source& decoder, size_t output, size_t outputs, size_t input, size_t end,
                       uint32_t* panel) {
  for (size_t i = 0; i < round_up(outputs, strip_outputs); i += lanes)
    decoder.decode(output + i, input, end, panel_column(panel, i), strip_outputs);
}

template <class Stored, Layout Order>
class Decoder {
 public:
  using Math = ArithmeticFor<Stored>;
  static constexpr bool output_major = Order == Layout::output_major;
  static constexpr size_t value_bytes = Stored::value_bytes;

  explicit Decoder(const WeightView& weight)
      : values_(weight.planes[0].start),
        stride_(weight.planes[0].pitch.stride),
        outputs_(weight.outputs()),
        inputs_(weight.inputs()) {}

  size_t inputs() const { return inputs_; }

  // The stored bytes of a rectangle of the weight, cut to its edges.
  Patch patch(size_t output, size_t outputs, size_t input, size_t inputs) const {
    if (output >= outputs_ || input >= inputs_) return {values_, stride_, 0, 0};
    outputs = std::min(outputs, outputs_ - output);
    inputs = std::min(inputs, inputs_ - input);
    return {address(output, input), stride_, output_major ? outputs : inputs,
            (output_major ? inputs : outputs) * value_bytes};
  }

  // Calls consume(word, vector) for each word of the chunk at `input`, in order. Past an edge, weights are 0.
  template <class Consume>
  [[gnu::always_inline]] void chunk(size_t output, size_t input, const Consume& consume) {
    const std::byte* start = padded_.data();
    size_t stride = padded_stride;
    if (output + lanes <= outputs_ && input + chunk_inputs <= inputs_) [[likely]] {
      start = address(output, input);
      stride = stride_;
    } else {
      pad(patch(output, lanes, input, chunk_inputs));
    }
    whole_chunk(start, stride, consume, [](size_t, const std::byte*) {});
  }

  // Writes the words of `lanes` outputs, from `input` to `end`, `pitch` apart.
  [[gnu::noinline]] void decode(size_t output, size_t input, size_t end, uint32_t* column, size_t pitch) {
    for (; input < end; input += chunk_inputs, column += Math::chunk_words * pitch) {
      chunk(output, input,
            [&](size_t word, Floats weights) NORIA_INLINE { store(column + word * pitch, weights); });
    }
  }

  [[gnu::noinline]] void decode_panel(size_t output, size_t outputs, size_t input, size_t end,
                                      uint32_t* panel) {
    if (output_major || outputs < panel_outputs || (end - input) % chunk_inputs != 0)
      return decode_by_columns(*this, output, outputs, input, end, panel);
    // Stored rows compete for a few cache sets, so each is visited once.
    const std::byte* row = address(output, input);
    for (size_t word = 0; word < (end - input) / Math::word_inputs;
         ++word, row += Math::word_inputs * stride_) {
      unroll<panel_outputs / lanes>([&](auto i) NORIA_INLINE {
        store(panel_column(panel, i * lanes) + word * strip_outputs,
              word_from(row + i * lanes * value_bytes, stride_));
      });
    }
  }

  // Like `chunk`, for one that lies inside the weight. Calls touch(row, address) for each cache line's worth.
  template <class Consume, class Touch>
  [[gnu::always_inline]] static void whole_chunk(const std::byte* start, size_t stride,
                                                 const Consume& consume, const Touch& touch) {
    if constexpr (output_major) {
      transpose_chunk(start, stride, consume, touch);
    } else {
      read_chunk(start, stride, consume, touch);
    }
  }

 private:
  static constexpr size_t padded_stride = (output_major ? chunk_inputs : lanes) * value_bytes;

  const std::byte* address(size_t output, size_t input) const {
    return output_major ? values_ + output * stride_ + input * value_bytes
                        : values_ + input * stride_ + output * value_bytes;
  }

  [[gnu::noinline]] void pad(Patch edge) {
    padded_.fill(std::byte{0});
    for (size_t row = 0; row < edge.rows; ++row) {
      memcpy(&padded_[row * padded_stride], edge.start + row * edge.stride, edge.bytes);
    }
  }

  template <class Consume, class Touch, class Primitives = Simd>
  [[gnu::always_inline]] static void transpose_chunk(const std::byte* start, size_t stride,
                                                     const Consume& consume, const Touch& touch) {
    // BF16 is transposed two values to a lane, which halves the shuffles.
    constexpr bool paired = std::is_same_v<Stored, Bf16>;
    constexpr size_t load_inputs = paired || uses_pairs<Stored> ? 2 * lanes : lanes;
    unroll<chunk_inputs / load_inputs>([&](auto part) NORIA_INLINE {
      constexpr size_t offset = part * load_inputs * value_bytes;
      Floats block[lanes];
      const std::byte* row = start + offset;
      unroll<lanes>([&](auto lane) NORIA_INLINE {
        if constexpr (offset % cache_line == 0) touch(lane, row);
        if constexpr (paired) {
          block[lane] = load(row);
        } else if constexpr (uses_pairs<Stored>) {
          block[lane] = Stored::template decode_pairs<Primitives>(Primitives::widen_to_pairs(row));
        } else {
          block[lane] = Stored::template decode_lanes<Simd>(row);
        }
        row += stride;
      });
      Simd::transpose(block);
      unroll<lanes>([&](auto lane) NORIA_INLINE {
        constexpr size_t word = part * lanes + lane;
        if constexpr (paired && !uses_pairs<Stored>) {
          const auto pairs = same_bits<Words>(block[lane]);
          consume(2 * word, same_bits<Floats>(pairs << 16));
          consume(2 * word + 1, same_bits<Floats>(pairs & 0xffff0000));
        } else {
          consume(word, block[lane]);
        }
      });
    });
  }

  template <class Consume, class Touch>
  [[gnu::always_inline]] static void read_chunk(const std::byte* row, size_t stride, const Consume& consume,
                                                const Touch& touch) {
#pragma GCC unroll 4
    for (size_t word = 0; word < Math::chunk_words; ++word, row += Math::word_inputs * stride) {
      unroll<Math::word_inputs>([&](auto i)
                                    NORIA_INLINE { touch(word * Math::word_inputs + i, row + i * stride); });
      consume(word, word_from(row, stride));
    }
  }

  // From one stored row of an input-major weight, or two.
  [[gnu::always_inline]] static Floats word_from(const std::byte* row, size_t stride) {
    if constexpr (uses_pairs<Stored>)
      return same_bits<Floats>(Simd::widen(row) | Simd::widen(row + stride) << 16);
    return Stored::template decode_lanes<Simd>(row);
  }

  const std::byte* values_;
  size_t stride_;
  size_t outputs_;
  size_t inputs_;
  std::array<std::byte, lanes * chunk_inputs * value_bytes> padded_;
};

}  // namespace noria::cpu::NORIA_ISA
