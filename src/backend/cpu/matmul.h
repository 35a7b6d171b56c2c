#pragma once

#include "backend/cpu/decoder.h"

// The one matrix product. Lanes hold different outputs, and each output is a single chain of multiply-adds
// along its inputs, in order. So rows, threads, blocks and tiles can be cut anywhere without changing a bit.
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
  unroll<Rows * vectors>([&](auto i) NORIA_INLINE {
    const size_t offset = i / vectors * place.source_stride + output + i % vectors * lanes;
    sums[i] = place.source != nullptr ? load(place.source + offset) : Floats{};
  });
  const uint32_t* next_rows = activations + Rows * block_words;
#pragma GCC unroll 2
  for (size_t word = 0; word < words; ++word) {
    Floats weights[vectors];
    unroll<vectors>([&](auto vector)
                        NORIA_INLINE { weights[vector] = load(panel + (word * vectors + vector) * lanes); });
    __builtin_prefetch(next_rows + word * Rows);
    unroll<Rows>([&](auto row) NORIA_INLINE {
      const Floats activation = splat_word(activations[row * block_words + word]);
      unroll<vectors>([&](auto vector) NORIA_INLINE {
        Floats& sum = sums[row * vectors + vector];
        sum = Math::multiply_add(weights[vector], activation, sum);
      });
    });
  }
  unroll<Rows * vectors>([&](auto i) NORIA_INLINE {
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
      const auto consume = [&](size_t word, Floats weights)
                               NORIA_INLINE { store(column + word * strip_outputs, weights); };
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
  with_constant<few_rows>(product.output.rows, [&](auto rows) {
    if constexpr (Source::output_major) {
      multiply_few_by_outputs<rows, Source>(product);
    } else {
      multiply_few_by_inputs<rows, Source>(product);
    }
  });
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
