#pragma once

#include "backend/cpu/arithmetic.h"
#include "backend/cpu/next_band.h"

// All that is compiled for each block format: decoding into a panel, and the product of a single row.
namespace noria::cpu::NORIA_ISA {

// A span's stored bytes, turned so that each row has a lane.
template <class Stored>
class Span {
 public:
  static constexpr size_t blocks = ByteLayout::block_inputs / Stored::block_values;
  static constexpr size_t runs = ByteLayout::block_inputs / run_values;

  // What a format's decoder sees.
  struct Block {
    using Words = Simd::Words;
    using Floats = Simd::Floats;

    [[gnu::always_inline]] Words word(size_t offset, size_t plane = 0) const {
      offset += index * Stored::block_bytes[plane];
      const Words* words = span.words_[plane] + offset / 4;
      const unsigned shift = offset % 4 * 8;
      return shift == 0 ? words[0] : words[0] >> shift | words[1] << (32 - shift);
    }

    [[gnu::always_inline]] Words byte(size_t offset, size_t plane = 0) const {
      offset += index * Stored::block_bytes[plane];
      return span.words_[plane][offset / 4] >> offset % 4 * 8 & 0xff;
    }

    [[gnu::always_inline]] Floats half(size_t offset) const {
      using Halves = uint16_t __attribute__((vector_size(2 * lanes)));
      offset += index * Stored::block_bytes[0];
      const auto halves = __builtin_convertvector(span.words_[0][offset / 4] >> offset % 4 * 8, Halves);
      return Simd::convert_f16(reinterpret_cast<const std::byte*>(&halves));
    }

    static Floats to_floats(Words integers) { return NORIA_ISA::to_floats(integers); }
    static Words look_up(CodeTable table, Words indices) { return Simd::look_up(table, indices); }

    const Span& span;
    size_t index;
  };

  [[gnu::always_inline]] Span(const WeightView& weight, size_t output, size_t input) {
    unroll<planes>([&](auto plane) NORIA_INLINE {
      constexpr size_t bytes = loaded_bytes(plane);
      size_t stride = weight.planes[plane].pitch.stride;
      const size_t offset = output * stride + input / Stored::block_values * Stored::block_bytes[plane];
      const std::byte* start = weight.planes[plane].start + offset;
      // Past a row's end lies the next row, which does no harm. Past the plane's end lies nothing.
      std::array<std::byte, lanes * bytes> padded;
      if (offset + (lanes - 1) * stride + bytes > weight.rows * stride) [[unlikely]] {
        pad(start, stride, minus_or_zero(weight.rows * stride, offset), bytes, padded.data());
        start = padded.data();
        stride = bytes;
      }
      constexpr size_t squares = bytes / sizeof(Words);
      unroll<squares>([&](auto i) NORIA_INLINE {
        Floats square[lanes];
        const std::byte* row = start + i * sizeof(Words);
        unroll<lanes>([&](auto lane) NORIA_INLINE { square[lane] = load(std::exchange(row, row + stride)); });
        Simd::transpose(square);
        unroll<lanes>([&](auto word)
                          NORIA_INLINE { words_[plane][i * lanes + word] = same_bits<Words>(square[word]); });
      });
      unroll<bytes % sizeof(Words) / 16>([&](auto i) NORIA_INLINE {
        Simd::load_across(start + squares * sizeof(Words) + 16 * i, stride,
                          &words_[plane][squares * lanes + 4 * i]);
      });
    });
  }

  // Calls consume(index, run) for each run, with its codes as the dot product takes them.
  template <class Consume>
  [[gnu::always_inline]] void for_each_run(const Consume& consume) const {
    constexpr size_t block_runs = Stored::block_values / run_values;
    unroll<runs>([&](auto index) NORIA_INLINE {
      auto run = Stored::decode(Block{*this, index / block_runs}, index % block_runs);
      if constexpr (Stored::codes == Codes::signed_bytes && Simd::byte_dot == ByteDot::unsigned_codes) {
        unroll<ByteLayout::chunk_words>([&](auto word) NORIA_INLINE { run.codes[word] ^= 0x80808080; });
        run.scale_around(0, run.scales[0], 128);
      }
      consume(index, run);
    });
  }

 private:
  static constexpr size_t planes = Stored::block_bytes.size();
  static constexpr size_t loaded_bytes(size_t plane) {
    return round_up(blocks * Stored::block_bytes[plane], 16);
  }

  [[gnu::noinline]] static void pad(const std::byte* start, size_t stride, size_t left, size_t bytes,
                                    std::byte* padded) {
    memset(padded, 0, lanes * bytes);
    for (size_t lane = 0; lane < lanes && lane * stride < left; ++lane)
      memcpy(padded + lane * bytes, start + lane * stride, std::min(bytes, left - lane * stride));
  }

  Words words_[planes][loaded_bytes(0) / 4];
};

// It decodes all of the span, whatever lies past `end`.
template <class Stored>
[[gnu::flatten]] void decode_block_span(const WeightView& weight, size_t output, size_t input, size_t /*end*/,
                                        uint32_t* column, size_t pitch) {
  Span<Stored>(weight, output, input).for_each_run([&](auto index, const auto& run) NORIA_INLINE {
    store_run<Stored>(run, index, column, pitch);
  });
}

template <class Stored>
[[gnu::flatten, gnu::noinline]] void multiply_one_row(const Product& product) {
  using Math = ArithmeticFor<Stored>;
  constexpr size_t groups = run_values / Stored::group_values;
  const WeightView& weight = product.weight;
  for (size_t output = product.first_output; output < product.end_output; output += lanes) {
    if constexpr (Stored::block_bytes.size() > 1) {
      const Plane& scales = weight.planes[1];
      for (size_t byte = 0; byte < lanes * scales.pitch.stride; byte += cache_line)
        prefetch_to_l2(scales.row(output + lanes) + byte);
    }
    Floats sums =
        product.accumulate ? load_until(product.output.address, output, product.end_output) : Floats{};
    for (size_t input = 0; input < weight.columns; input += Math::block_inputs) {
      const uint32_t* activations = Math::word_at(product.input, input);
      const NextBand<lanes, Span<Stored>::blocks * Stored::block_bytes[0]> ahead(weight.planes[0], output,
                                                                                 input / Math::block_inputs);
      Span<Stored>(weight, output, input).for_each_run([&](auto index, const auto& run) NORIA_INLINE {
        ahead.template fetch<Span<Stored>::runs>(index);
        if (Stored::block_values == run_values && input + index * run_values >= weight.columns) return;
        unroll<groups>([&](auto group) NORIA_INLINE {
          Floats partial{};
          unroll<Math::group_words>([&](auto i) NORIA_INLINE {
            constexpr size_t word = group * Math::group_words + i;
            partial = Math::multiply_add(same_bits<Floats>(run.codes[word]),
                                         splat_word(activations[index * Math::chunk_words + word]), partial);
          });
          const auto extra = [&](size_t word) NORIA_INLINE {
            return word % 2 == 0 ? run.scales[group] : run.bases[group];
          };
          sums = Math::join(partial, index * groups + group, extra, activations, sums);
        });
      });
    }
    store_until(product.output.address, output, product.end_output, sums);
  }
}

}  // namespace noria::cpu::NORIA_ISA
