#pragma once

#include "backend/cpu/decoder.h"

// The one matrix product. Lanes hold different outputs, and each output is a single chain of multiply-adds
// along its inputs, in order. So rows, threads, blocks and tiles can be cut anywhere without changing a bit.
namespace noria::cpu::NORIA_ISA {

// Prefetches for a walk along a band of `Rows` stored rows, which the band below it follows.
template <size_t Rows>
class BandWalk {
 public:
  explicit BandWalk(Patch band) : band_(band) {}

  // Call on taking `bytes` more from each row.
  [[gnu::always_inline]] void advance(size_t bytes) {
    for (walked_ += bytes; fetched_ < walked_; fetched_ += cache_line) {
      if (band_.stride <= short_row) {
        // The whole next band fits the first-level cache, and memory is fastest when read in order.
        const std::byte* next = band_.start + Rows * (band_.stride + fetched_);
        unroll<Rows>([&](auto line) { __builtin_prefetch(next + line * cache_line); });
        continue;
      }
      // Long rows often map to the same cache sets, so each is fetched at its own distance.
      unroll<Rows>([&](auto row) {
        const size_t byte = fetched_ + least_distance + row % 16 * cache_line;
        const size_t wrap = byte < band_.bytes ? 0 : Rows * band_.stride - band_.bytes;
        __builtin_prefetch(band_.start + row * band_.stride + byte + wrap);
      });
    }
  }

 private:
  static constexpr size_t short_row = 2048;
  static constexpr size_t least_distance = 512;

  Patch band_;
  size_t walked_ = 0;
  size_t fetched_ = 0;
};

// Adds the inputs from `first` to `end` to one group of outputs, multiplying weights as they are decoded.
template <size_t Rows, class Source, class Step>
[[gnu::always_inline]] inline void multiply_group(Source& decoder, const Product& product, size_t output,
                                                  size_t first, size_t end, const Step& before_chunk) {
  using Math = typename Source::Math;
  constexpr size_t vectors = group_outputs / lanes;
  const size_t end_output = product.end_output;
  const bool resume = product.accumulate || first > 0;
  Floats sums[Rows * vectors];
  unroll<Rows * vectors>([&](auto i) __attribute__((always_inline)) {
    const float* row = product.output.row(i / vectors);
    sums[i] = resume ? load_until(row, output + i % vectors * lanes, end_output) : Floats{};
  });
  for (size_t input = first; input < end; input += chunk_inputs) {
    before_chunk();
    const uint32_t* words = Math::word_at(product.input, input);
    unroll<vectors>([&](auto vector) __attribute__((always_inline)) {
      const auto consume = [&](size_t word, Floats weights) __attribute__((always_inline)) {
        unroll<Rows>([&](auto row) __attribute__((always_inline)) {
          Floats& sum = sums[row * vectors + vector];
          sum = Math::multiply_add(weights, splat_word(words[row * block_words + word]), sum);
        });
      };
      decoder.chunk(output + vector * lanes, input, consume);
    });
  }
  unroll<Rows * vectors>([&](auto i) __attribute__((always_inline)) {
    store_until(product.output.row(i / vectors), output + i % vectors * lanes, end_output, sums[i]);
  });
}

// Walks the weights in their stored order, since memory sets the pace.
template <size_t Rows, class Source>
[[gnu::noinline]] void multiply_few(const Product& product) {
  Source decoder(product.weight);
  const size_t first = product.first_output;
  const size_t end = product.end_output;
  if constexpr (Source::output_major) {
    for (size_t output = first; output < end; output += group_outputs) {
      BandWalk<group_outputs> walk(decoder.patch(output, group_outputs, 0, decoder.inputs()));
      multiply_group<Rows>(
          decoder, product, output, 0, decoder.inputs(), [&]() __attribute__((always_inline)) {
            walk.advance(chunk_inputs * Source::value_bytes);
          });
    }
  } else {
    for (size_t input = 0; input < decoder.inputs(); input += chunk_inputs) {
      BandWalk<chunk_inputs> walk(decoder.patch(first, end - first, input, chunk_inputs));
      for (size_t output = first; output < end; output += group_outputs) {
        multiply_group<Rows>(
            decoder, product, output, input, input + chunk_inputs, [&]() __attribute__((always_inline)) {
              walk.advance(group_outputs * Source::value_bytes);
            });
      }
    }
  }
}

// Where a block of sums comes from and goes to. No source means zeros.
struct Sums {
  const float* source;
  size_t source_stride;
  float* destination;
  size_t destination_stride;
};

template <class Math, size_t Rows>
[[gnu::always_inline]] inline void multiply_registers(const uint32_t* panel, size_t words,
                                                      const uint32_t* activations, const Sums& place,
                                                      size_t output) {
  constexpr size_t vectors = Simd::kernel_vectors;
  Floats sums[Rows * vectors];
  unroll<Rows * vectors>([&](auto i) __attribute__((always_inline)) {
    const size_t offset = i / vectors * place.source_stride + output + i % vectors * lanes;
    sums[i] = place.source != nullptr ? load(place.source + offset) : Floats{};
  });
  const uint32_t* next_rows = activations + Rows * block_words;
#pragma GCC unroll 2
  for (size_t word = 0; word < words; ++word) {
    Floats weights[vectors];
    unroll<vectors>([&](auto vector) __attribute__((always_inline)) {
      weights[vector] = load(panel + (word * vectors + vector) * lanes);
    });
    __builtin_prefetch(next_rows + word * Rows);
    unroll<Rows>([&](auto row) __attribute__((always_inline)) {
      const Floats activation = splat_word(activations[row * block_words + word]);
      unroll<vectors>([&](auto vector) __attribute__((always_inline)) {
        Floats& sum = sums[row * vectors + vector];
        sum = Math::multiply_add(weights[vector], activation, sum);
      });
    });
  }
  unroll<Rows * vectors>([&](auto i) __attribute__((always_inline)) {
    store(place.destination + i / vectors * place.destination_stride + output + i % vectors * lanes, sums[i]);
  });
}

// A panel is cut into strips of as many outputs as the registers hold: [strip][word][output].
constexpr size_t strip_outputs = Simd::kernel_vectors * lanes;

template <class Math, size_t Rows>
[[gnu::noinline]] void multiply_strips(const uint32_t* panel, size_t words, size_t outputs,
                                       const uint32_t* activations, const Sums& place) {
  for (size_t output = 0; output < outputs; output += strip_outputs) {
    multiply_registers<Math, Rows>(panel + output * block_words, words, activations, place, output);
  }
}

// Multiplies all rows with a decoded panel, and meanwhile fetches the weights of the next one.
template <class Math>
void multiply_panel(const uint32_t* panel, size_t words, size_t outputs, const uint32_t* activations,
                    size_t rows, Sums place, Patch next) {
  const size_t fetched_rows = divide_up(next.rows, divide_up(rows, Simd::kernel_rows));
  for (size_t row = 0; row < rows; row += Simd::kernel_rows) {
    for (size_t i = 0; i < fetched_rows && next.rows > 0; ++i, --next.rows, next.start += next.stride) {
      for (size_t byte = 0; byte < next.bytes + cache_line; byte += cache_line)
        prefetch_to_l2(next.start + byte);
    }
    with_constant<Simd::kernel_rows>(rows - row, [&](auto count) {
      multiply_strips<Math, count>(panel, words, outputs, activations + row * block_words, place);
    });
    if (place.source != nullptr) place.source += Simd::kernel_rows * place.source_stride;
    place.destination += Simd::kernel_rows * place.destination_stride;
  }
}

template <class Source>
[[gnu::noinline]] void decode_panel(Source& decoder, size_t first_output, size_t outputs, size_t first_input,
                                    size_t chunks, uint32_t* panel) {
  for (size_t output = 0; output < round_up(outputs, strip_outputs); output += lanes) {
    uint32_t* column = panel + round_down(output, strip_outputs) * block_words + output % strip_outputs;
    for (size_t chunk = 0; chunk < chunks; ++chunk, column += Source::Math::chunk_words * strip_outputs) {
      const auto consume = [&](size_t word, Floats weights) __attribute__((always_inline)) {
        store(column + word * strip_outputs, weights);
      };
      decoder.chunk(first_output + output, first_input + chunk * chunk_inputs, consume);
    }
  }
}

inline void copy_matrix(Matrix source, Matrix destination) {
  for (size_t row = 0; row < source.rows; ++row) {
    memcpy(destination.row(row), source.row(row), source.columns * sizeof(float));
  }
}

template <class Source>
void multiply_many(const Product& product, Scratch& scratch) {
  using Math = typename Source::Math;
  Source decoder(product.weight);
  for (size_t first = product.first_output; first < product.end_output; first += panel_outputs) {
    const size_t outputs = std::min(panel_outputs, product.end_output - first);
    const Matrix output = product.output.column_range(first, outputs);
    // Between blocks the sums wait close together, since rows of the output compete for cache sets.
    const Matrix waiting{scratch.sums.data(), output.rows, outputs, panel_outputs};
    const bool ragged = outputs % strip_outputs != 0;
    const Matrix outer = ragged ? waiting : output;
    if (ragged && product.accumulate) copy_matrix(output, waiting);

    for (size_t input = 0; input < decoder.inputs(); input += Math::block_inputs) {
      const size_t end = std::min(input + Math::block_inputs, decoder.inputs());
      const bool last = end == decoder.inputs();
      const size_t chunks = divide_up(end - input, chunk_inputs);
      decode_panel(decoder, first, outputs, input, chunks, scratch.panel.data());

      const Matrix source = input > 0 ? waiting : product.accumulate ? outer : Matrix{};
      const Matrix destination = last ? outer : waiting;
      multiply_panel<Math>(scratch.panel.data(), chunks * Math::chunk_words, outputs,
                           Math::word_at(product.input, input), output.rows,
                           {source.address, source.stride, destination.address, destination.stride},
                           decoder.patch(last ? first + panel_outputs : first, panel_outputs, last ? 0 : end,
                                         Math::block_inputs));
    }
    if (ragged) copy_matrix(waiting, output);
  }
}

template <class Stored, Layout Order>
void multiply_as(const Product& product, Scratch& scratch) {
  using Source = Decoder<Stored, Order>;
  if (product.output.rows > few_rows) return multiply_many<Source>(product, scratch);
  with_constant<few_rows>(product.output.rows, [&](auto rows) { multiply_few<rows, Source>(product); });
}

inline void multiply(const Product& product, Scratch& scratch) {
  product.weight.format.visit([&]<class Stored>(Stored) {
    if (product.weight.layout == Layout::output_major) {
      multiply_as<Stored, Layout::output_major>(product, scratch);
    } else {
      multiply_as<Stored, Layout::input_major>(product, scratch);
    }
  });
}

inline size_t block_columns(Format format) {
  return format.visit([]<class Stored>(Stored) { return Arithmetic<uses_pairs<Stored>>::block_inputs; });
}

inline void pack(Matrix input, Format format, PackedRows packed) {
  format.visit([&]<class Stored>(Stored) {
    for (size_t row = 0; row < input.rows; ++row) {
      Arithmetic<uses_pairs<Stored>>::pack(input.row(row), input.columns, packed, row);
    }
  });
}

}  // namespace noria::cpu::NORIA_ISA
