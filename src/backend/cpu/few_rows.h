#pragma once

#include "backend/cpu/decoder.h"

// Products of a few rows with plain formats, which multiply the weights as they are decoded.
namespace noria::cpu::NORIA_ISA {

// A few rows' sums for one group of outputs, kept in registers while weights are decoded into them.
template <size_t Rows, class Math>
struct GroupSums {
  static constexpr size_t vectors = group_outputs / lanes;

  [[gnu::always_inline]] GroupSums(const Product& product, size_t output, bool resume) {
    unroll<Rows * vectors>([&](auto i) NORIA_INLINE {
      const float* row = product.output.row(i / vectors);
      sums[i] = resume ? load_until(row, output + i % vectors * lanes, product.end_output) : Floats{};
    });
  }

  // Adds one chunk. decode(first output, consume) gives it, a vector of outputs at a time.
  template <class Decode>
  [[gnu::always_inline]] void add(const uint32_t* words, const Decode& decode) {
    unroll<vectors>([&](auto vector) NORIA_INLINE {
      decode(vector * lanes, [&](size_t word, Floats weights) NORIA_INLINE {
        unroll<Rows>([&](auto row) NORIA_INLINE {
          Floats& sum = sums[row * vectors + vector];
          sum = Math::multiply_add(weights, splat_word(words[row * block_words + word]), sum);
        });
      });
    });
  }

  [[gnu::always_inline]] void save(const Product& product, size_t output) const {
    unroll<Rows * vectors>([&](auto i) NORIA_INLINE {
      store_until(product.output.row(i / vectors), output + i % vectors * lanes, product.end_output, sums[i]);
    });
  }

  Floats sums[Rows * vectors];
};

// Adds the inputs from `first` to `end` to one group of outputs, wherever the weight's edges lie.
template <size_t Rows, class Source>
[[gnu::noinline]] void multiply_edge(Source& decoder, const Product& product, size_t output, size_t first,
                                     size_t end) {
  GroupSums<Rows, typename Source::Math> sums(product, output, product.accumulate || first > 0);
  for (size_t input = first; input < end; input += chunk_inputs) {
    sums.add(Source::Math::word_at(product.input, input), [&](size_t lane, const auto& consume) NORIA_INLINE {
      decoder.chunk(output + lane, input, consume);
    });
  }
  sums.save(product, output);
}

// The same for a `patch` of whole chunks that starts at input `first`. prefetch(row, address, byte) is told
// of each cache line as it is loaded: its stored row in the patch, and how far along that row it lies.
template <size_t Rows, class Source, class Prefetch>
[[gnu::always_inline]] inline void multiply_patch(const Product& product, size_t output, size_t first,
                                                  size_t end, Patch patch, const Prefetch& prefetch) {
  constexpr bool output_major = Source::output_major;
  const PackedRows packed = product.input;
  GroupSums<Rows, typename Source::Math> sums(product, output, product.accumulate || first > 0);
  for (size_t input = first; input < end; input += chunk_inputs) {
    const size_t byte = (input - first) * Source::value_bytes;
    sums.add(Source::Math::word_at(packed, input), [&](size_t lane, const auto& consume) NORIA_INLINE {
      const std::byte* start =
          patch.start + byte + lane * (output_major ? patch.stride : Source::value_bytes);
      Source::whole_chunk(start, patch.stride, consume, [&](size_t row, const std::byte* line) NORIA_INLINE {
        if (output_major || lane == 0) prefetch(lane + row, line, byte);
      });
    });
  }
  sums.save(product, output);
}

// Multiplies the first `inputs` of a band of output-major rows, prefetching on into the band below it.
template <size_t Rows, class Source>
[[gnu::always_inline]] inline void multiply_band(const Product& product, size_t output, size_t inputs,
                                                 Patch band) {
  constexpr size_t short_row = 2048;
  const auto run = [&](const auto& prefetch) NORIA_INLINE {
    multiply_patch<Rows, Source>(product, output, 0, inputs, band, prefetch);
  };
  // Long rows often map to the same cache sets, so each is fetched at its own distance.
  const auto ahead = [&](size_t row, const std::byte* line, size_t byte) NORIA_INLINE {
    const size_t distance = (8 + 2 * row) * cache_line;
    return line + distance + (byte + distance < band.stride ? 0 : (group_outputs - 1) * band.stride);
  };
  if (band.stride <= short_row) {
    // All of the next band fits the first-level cache, and memory is fastest when read in order.
    run([&](size_t row, const std::byte* line, size_t) NORIA_INLINE {
      const size_t along = static_cast<size_t>(line - band.start) - row * band.stride;
      __builtin_prefetch(band.start + group_outputs * (band.stride + along) + row * cache_line);
    });
  } else if (Rows == 1 && gains_from_transient_prefetch()) {
    run([&](size_t row, const std::byte* line, size_t byte)
            NORIA_INLINE { __builtin_prefetch(ahead(row, line, byte), 0, 0); });
  } else {
    run([&](size_t row, const std::byte* line, size_t byte)
            NORIA_INLINE { __builtin_prefetch(ahead(row, line, byte)); });
  }
}

// Memory sets the pace of a few rows, so these two walk the weights in their stored order.
template <size_t Rows, class Source>
[[gnu::noinline]] void multiply_few_by_outputs(const Product& product) {
  Source decoder(product.weight);
  for (size_t output = product.first_output; output < product.end_output; output += group_outputs) {
    const Patch band = decoder.patch(output, group_outputs, 0, decoder.inputs());
    const size_t whole = band.rows == group_outputs ? round_down(decoder.inputs(), chunk_inputs) : 0;
    if (whole > 0) multiply_band<Rows, Source>(product, output, whole, band);
    if (whole < decoder.inputs()) multiply_edge<Rows>(decoder, product, output, whole, decoder.inputs());
  }
}

template <size_t Rows, class Source>
[[gnu::noinline]] void multiply_few_by_inputs(const Product& product) {
  Source decoder(product.weight);
  for (size_t input = 0; input < decoder.inputs(); input += chunk_inputs) {
    for (size_t output = product.first_output; output < product.end_output; output += group_outputs) {
      const Patch patch = decoder.patch(output, group_outputs, input, chunk_inputs);
      if (patch.rows < chunk_inputs || patch.bytes < group_outputs * Source::value_bytes) {
        multiply_edge<Rows>(decoder, product, output, input, input + chunk_inputs);
        continue;
      }
      multiply_patch<Rows, Source>(product, output, input, input + chunk_inputs, patch,
                                   [&](size_t, const std::byte* line, size_t)
                                       NORIA_INLINE { prefetch_to_l2(line + chunk_inputs * patch.stride); });
    }
  }
}

}  // namespace noria::cpu::NORIA_ISA
