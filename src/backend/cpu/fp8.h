#pragma once

#include "backend/cpu/blocks.h"
#include "backend/cpu/decoder.h"

// FP8's spans, and its product of a single row.
namespace noria::cpu::NORIA_ISA {

// The scales of a vector of outputs, asked for in the order of the inputs.
class Fp8Scales {
 public:
  Fp8Scales(const WeightView& weight, size_t output)
      : weight_(weight),
        output_(output),
        rows_share_(weight.planes[1].row(row_of(0)) == weight.planes[1].row(row_of(lanes - 1))) {}

  [[gnu::always_inline]] Floats at(size_t input) {
    if (input >= shared_end_) fetch(input);
    return scales_;
  }

 private:
  size_t row_of(size_t lane) const { return std::min(output_ + lane, weight_.rows - 1); }

  [[gnu::noinline]] void fetch(size_t input) {
    scales_ = splat(weight_.scale_at(row_of(0), input));
    for (size_t lane = 1; lane < lanes && !rows_share_; ++lane)
      scales_[lane] = weight_.scale_at(row_of(lane), input);
    shared_end_ = round_up(input + 1, weight_.scales.columns);
  }

  Floats scales_{};
  const WeightView& weight_;
  size_t output_;
  size_t shared_end_ = 0;
  bool rows_share_;
};

// With BF16 products it is faster to transpose the bytes, as for a block format, and then decode them.
struct Fp8Runs {
  static constexpr size_t block_values = run_values;
  static constexpr std::array<size_t, 1> block_bytes{run_values};

  // The word with this index in a run.
  template <class Primitives>
  [[gnu::always_inline]] static Floats pairs(const auto& run, size_t word) {
    return Fp8::decode_pairs<Primitives>(Primitives::double_bytes(run.word(word / 2 * 4), word % 2 != 0));
  }
};

template <class Primitives>
void decode_fp8_span(const WeightView& weight, size_t output, size_t input, size_t end, uint32_t* column,
                     size_t pitch) {
  using Math = ArithmeticFor<Fp8>;
  Fp8Scales scales(weight, output);
  for (size_t run = 0; input + run * run_values < end; ++run)
    store(column + (Math::first_extra + run) * pitch, scales.at(input + run * run_values));
  if constexpr (MultipliesBf16<Primitives>) {
    if (end % run_values == 0) {
      const Span<Fp8Runs> span(weight, output, input);
      for (size_t run = 0; run < (end - input) / run_values; ++run, column += Math::chunk_words * pitch) {
        unroll<Math::chunk_words>([&](auto word) NORIA_INLINE {
          store(column + word * pitch, Fp8Runs::pairs<Primitives>(Span<Fp8Runs>::Block{span, run}, word));
        });
      }
      return;
    }
  }
  Decoder<Fp8, Layout::output_major>(weight).decode(output, input, end, column, pitch);
}

// Needs BF16 products, and whole runs.
template <class Primitives>
[[gnu::noinline]] void multiply_fp8_row(const Product& product) {
  using Math = ArithmeticFor<Fp8>;
  using Bytes = Span<Fp8Runs>;
  const WeightView& weight = product.weight;
  for (size_t output = product.first_output; output < product.end_output; output += lanes) {
    Fp8Scales scales(weight, output);
    Floats sums =
        product.accumulate ? load_until(product.output.address, output, product.end_output) : Floats{};
    for (size_t input = 0; input < weight.columns; input += Math::block_inputs) {
      const uint32_t* activations = Math::word_at(product.input, input);
      const NextBand<lanes, Math::block_inputs> ahead(weight.planes[0], output, input / Math::block_inputs);
      const Bytes span(weight, output, input);
      // The runs take turns, since each step of a sum waits long for the last.
      Floats partial[Bytes::runs] = {};
      unroll<Math::chunk_words>([&](auto word) NORIA_INLINE {
        ahead.fetch<Math::chunk_words>(word);
        unroll<Bytes::runs>([&](auto run) NORIA_INLINE {
          partial[run] =
              Math::multiply_add(Fp8Runs::pairs<Primitives>(Bytes::Block{span, run}, word),
                                 splat_word(activations[run * Math::chunk_words + word]), partial[run]);
        });
      });
      unroll<Bytes::runs>([&](auto run) NORIA_INLINE {
        if (const size_t first = input + run * run_values; first < weight.columns)
          sums = Simd::fma(partial[run], scales.at(first), sums);
      });
    }
    store_until(product.output.address, output, product.end_output, sums);
  }
}

}  // namespace noria::cpu::NORIA_ISA
