#include <cstring>

#include "backend/cuda/kernels.h"
#include "backend/cuda/products.h"
#include "base/mapping.h"

namespace noria::cuda {
namespace {

// Probes take no more of the card than the least budget has.
struct Probe {
  explicit Probe(const Card& card) : stream(card.index), memory({.total = 160 * MiB}, stream) {}

  // How often `work` completes in a second, after one call to warm up.
  template <class Work>
  double rate(double seconds, const Work& work) const {
    work();
    stream.synchronize();
    const double start = now();
    size_t calls = 0;
    for (size_t batch = 1; calls == 0 || now() < start + seconds / 2; batch *= 2) {
      for (size_t i = 0; i < batch; ++i) work();
      stream.synchronize();
      calls += batch;
    }
    return static_cast<double>(calls) / (now() - start);
  }

  Stream stream;
  Memory memory;
};

}  // namespace

double measure_bus(const Card& card, double seconds) {
  constexpr size_t bytes = 32 * MiB;
  Probe probe(card);
  const Buffer destination = probe.memory.allocate(bytes);
  const Mapping source(bytes);
  memset(source.data(), 1, bytes);
  const auto pinned = pin(card.index, source.data(), bytes);
  return bytes * probe.rate(seconds, [&] { probe.stream.copy(destination.get(), source.data(), bytes); });
}

double measure_memory(const Card& card, double seconds) {
  constexpr size_t bytes = 80 * MiB;
  Probe probe(card);
  const Buffer both = probe.memory.allocate(2 * bytes);
  return 2 * bytes * probe.rate(seconds, [&] { probe.stream.copy(both.get() + bytes, both.get(), bytes); });
}

double measure_arithmetic(const Card& card, Format format, double seconds) {
  constexpr size_t largest = 3072;
  constexpr size_t bytes = largest * largest * sizeof(float);
  Probe probe(card);
  const Blas blas(probe.stream, probe.memory.allocate(Sizes::blas_bytes), Sizes::blas_bytes);
  const Buffer factor = probe.memory.allocate(bytes);
  const Buffer product = probe.memory.allocate(bytes);
  const Format type = product_format(format, card.has_bf16);

  // A card runs faster on zeros than on real values.
  std::vector<float> noise(largest * largest);
  for (size_t i = 0; i < noise.size(); ++i) noise[i] = static_cast<float>(i * 2654435761 % 2001) / 1000 - 1;
  probe.stream.copy(product.get(), noise.data(), bytes);
  auto* floats = reinterpret_cast<float*>(product.get());
  encode_rows(probe.stream, {floats, largest, largest, largest}, type, factor.get(), largest, nullptr);

  double best = 0;
  for (size_t size = largest / 32; size <= largest; size *= 2) {
    const auto weight = WeightView::dense(type, Layout::output_major, size, size, factor.get());
    const double rate = probe.rate(seconds / 6, [&] {
      blas.multiply(factor.get(), size, weight, {floats, size, size, size}, false);
    });
    best = std::max(best, rate * static_cast<double>(2 * size * size * size));
    if (8 / rate > seconds) break;
  }
  return best;
}

}  // namespace noria::cuda
