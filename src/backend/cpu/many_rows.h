#pragma once

#include "backend/cpu/decoder.h"

// Products that decode the weights into a panel, and multiply all rows with that.
namespace noria::cpu::NORIA_ISA {

// Where a block of sums comes from and goes to. No source means zeros.
struct Sums {
  const float* source;
  size_t source_stride;
  float* destination;
  size_t destination_stride;

  // The next so many rows, unless they wait close together.
  [[gnu::always_inline]] void fetch_ahead(size_t rows) const {
    const auto fetch = [&](const float* start, size_t stride) NORIA_INLINE {
      for (size_t row = rows; stride > panel_outputs && row < 2 * rows; ++row) {
        for (size_t byte = 0; byte < panel_outputs * sizeof(float); byte += cache_line)
          prefetch_to_l2(reinterpret_cast<const std::byte*>(start + row * stride) + byte);
      }
    };
    fetch(source, source_stride);
    fetch(destination, destination_stride);
  }

  template <size_t Rows, size_t Vectors>
  [[gnu::always_inline]] void load_into(Floats* sums, size_t output) const {
    unroll<Rows * Vectors>([&](auto i) NORIA_INLINE {
      const size_t offset = i / Vectors * source_stride + output + i % Vectors * lanes;
      sums[i] = source != nullptr ? load(source + offset) : Floats{};
    });
  }

  template <size_t Rows, size_t Vectors>
  [[gnu::always_inline]] void store_from(const Floats* sums, size_t output) const {
    unroll<Rows * Vectors>([&](auto i) NORIA_INLINE {
      store(destination + i / Vectors * destination_stride + output + i % Vectors * lanes, sums[i]);
    });
  }
};

template <class Math, size_t Rows, size_t Vectors>
[[gnu::always_inline]] inline void multiply_word(const uint32_t* panel, size_t word,
                                                 const uint32_t* activations, Floats* sums) {
  Floats weights[Vectors];
  unroll<Vectors>([&](auto vector)
                      NORIA_INLINE { weights[vector] = load(panel + (word * Vectors + vector) * lanes); });
  if constexpr (Rows >= few_rows)
    __builtin_prefetch(activations + Rows * block_words + word * Rows * (block_words / Math::first_extra));
  unroll<Rows>([&](auto row) NORIA_INLINE {
    const Floats activation = splat_word(activations[row * block_words + word]);
    unroll<Vectors>([&](auto vector) NORIA_INLINE {
      Floats& sum = sums[row * Vectors + vector];
      sum = Math::multiply_add(weights[vector], activation, sum);
    });
  });
}

// Multiplies some rows with one strip of a panel.
template <class Math, size_t Rows>
[[gnu::always_inline]] inline void multiply_registers(const uint32_t* panel, size_t words,
                                                      const uint32_t* activations, const Sums& place,
                                                      size_t output) {
  constexpr size_t vectors = Simd::kernel_vectors;
  Floats sums[Rows * vectors];
  place.load_into<Rows, vectors>(sums, output);
#pragma GCC unroll 2
  for (size_t word = 0; word < words; ++word)
    multiply_word<Math, Rows, vectors>(panel, word, activations, sums);
  place.store_from<Rows, vectors>(sums, output);
}

// The same for a grouped arithmetic, on a strip of `Vectors`.
template <class Math, size_t Rows, size_t Vectors>
[[gnu::always_inline]] inline void multiply_groups(const uint32_t* panel, size_t words,
                                                   const uint32_t* activations, const Sums& place,
                                                   size_t output) {
  Floats sums[Rows * Vectors];
  place.load_into<Rows, Vectors>(sums, output);
  for (size_t group = 0; group < words / Math::group_words; ++group) {
    Floats partial[Rows * Vectors] = {};
#pragma GCC unroll 8
    for (size_t i = 0; i < Math::group_words; ++i)
      multiply_word<Math, Rows, Vectors>(panel, group * Math::group_words + i, activations, partial);
    // The partial sums need all the registers.
    if constexpr (Rows * Vectors > few_rows) asm("" : "+m"(sums));
    unroll<Rows * Vectors>([&](auto i) NORIA_INLINE {
      const auto weight = [&](size_t word)
                              NORIA_INLINE { return load(panel + (word * Vectors + i % Vectors) * lanes); };
      sums[i] = Math::join(partial[i], group, weight, activations + i / Vectors * block_words, sums[i]);
    });
    if constexpr (Rows * Vectors > few_rows) asm("" : "+m"(sums));
  }
  place.store_from<Rows, Vectors>(sums, output);
}

template <class Math, size_t Rows>
[[gnu::noinline]] void multiply_strips(const uint32_t* panel, size_t words, size_t outputs,
                                       const uint32_t* activations, const Sums& place) {
  for (size_t output = 0; output < outputs; output += strip_outputs) {
    const uint32_t* strip = panel + output * panel_words;
    if constexpr (Math::grouped) {
      multiply_groups<Math, Rows, Simd::kernel_vectors>(strip, words, activations, place, output);
    } else {
      multiply_registers<Math, Rows>(strip, words, activations, place, output);
    }
  }
}

// Multiplies all rows with a decoded panel, and meanwhile fetches the weights of the next one.
template <class Math>
void multiply_panel(const uint32_t* panel, size_t words, size_t outputs, const uint32_t* activations,
                    size_t rows, Sums place, Patch next) {
  const size_t fetched_rows = divide_up(next.rows, divide_up(rows, Math::kernel_rows));
  for (size_t row = 0; row < rows; row += Math::kernel_rows) {
    for (size_t i = 0; i < fetched_rows && next.rows > 0; ++i, --next.rows, next.start += next.stride) {
      for (size_t byte = 0; byte < next.bytes + cache_line; byte += cache_line)
        prefetch_to_l2(next.start + byte);
    }
    place.fetch_ahead(Math::kernel_rows);
    with_constant<Math::kernel_rows>(rows - row, [&](auto count) {
      multiply_strips<Math, count>(panel, words, outputs, activations + row * block_words, place);
    });
    if (place.source != nullptr) place.source += Math::kernel_rows * place.source_stride;
    place.destination += Math::kernel_rows * place.destination_stride;
  }
}

inline void copy_matrix(Matrix source, Matrix destination) {
  for (size_t row = 0; row < source.rows; ++row) {
    memcpy(destination.row(row), source.row(row), source.columns * sizeof(float));
  }
}

template <class Source>
void multiply_many(Source decoder, const Product& product, Scratch& scratch) {
  using Math = typename Source::Math;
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
      decoder.decode_panel(first, outputs, input, end, scratch.panel.data());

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

}  // namespace noria::cpu::NORIA_ISA
