#include "conformance.h"

#include <numbers>

namespace noria::testing {
namespace {

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, ::testing::ValuesIn(cpu_candidates()));
INSTANTIATE_TEST_SUITE_P(Gpu, Conformance, ::testing::ValuesIn(gpu_candidates()));

TEST_P(Conformance, Norms) {
  constexpr size_t columns = 173;
  const auto x = random_floats(6 * columns, 1, 5);
  const auto scale = random_floats(columns, 2);
  const auto bias = random_floats(columns, 3);
  for (const NormKind kind : {NormKind::rms, NormKind::layer}) {
    const bool centred = kind == NormKind::layer;
    Bench bench(GetParam());
    const Matrix output = bench.put(x, 3);
    const Heads heads = Heads::of(output, columns);
    bench.backend->norm(heads, kind, 0.5, bench.put(scale, 1), centred ? bench.put(bias, 1) : Matrix{},
                        heads);
    expect_close(bench.get(output), 1e-5, [&](size_t i) {
      const std::span row = std::span(x).subspan(round_down(i, columns), columns);
      const double mean = centred ? std::accumulate(row.begin(), row.end(), 0.0) / columns : 0;
      double squares = 0;
      for (const float value : row) squares += (value - mean) * (value - mean);
      return (x[i] - mean) / std::sqrt(squares / columns + 0.5) * scale[i % columns] +
             (centred ? bias[i % columns] : 0);
    });
  }
}

TEST_P(Conformance, Activations) {
  using enum Activation::Kind;
  using Formula = double (*)(double, double);
  const std::vector<std::pair<Activation, Formula>> formulas{
      {{identity}, [](double x, double f) { return f * x; }},
      {{sigmoid}, [](double x, double f) { return f / (1 + std::exp(-x)); }},
      {{silu}, [](double x, double f) { return f * x / (1 + std::exp(-x)); }},
      {{relu}, [](double x, double f) { return f * std::max(x, 0.0); }},
      {{gelu}, [](double x, double f) { return f * x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
      {{gelu_tanh},
       [](double x, double f) {
         return f * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
       }},
      {{soft_cap, 3}, [](double x, double f) { return f * 3 * std::tanh(x / 3); }},
      {{clamped_swish, 1.25, 2},
       [](double x, double f) {
         x = std::min(x, 1.25);
         return (std::clamp(f, -1.25, 1.25) + 1) * x / (1 + std::exp(-2 * x));
       }},
  };
  auto x = random_floats(402, 1, 4);
  x[0] = -8192;
  x[1] = -90;
  x[2] = 0;
  auto factors = random_floats(x.size(), 2);
  factors[0] = factors[1] = 1;
  Bench bench(GetParam());
  for (const auto& formula : formulas) {
    for (const size_t factor_rows : {0, 1, 2}) {
      const Matrix values = bench.put(x, 2);
      bench.backend->activate(values, formula.first,
                              factor_rows > 0 ? bench.put(factors, 2).row_range(0, factor_rows) : Matrix{},
                              values);
      expect_close(bench.get(values), 3e-6, [&](size_t i) {
        return formula.second(x[i], factor_rows > 0 ? factors[i % (factor_rows * values.columns)] : 1);
      });
    }
  }
}

TEST_P(Conformance, RotatesPartOfEachHead) {
  constexpr size_t half = 19;
  constexpr size_t head = 2 * half + 3;
  const auto x = random_floats(head * 3 * 4, 1);
  const auto angles = random_floats(8 * half, 2);
  for (const Pairing pairing : {Pairing::halves, Pairing::neighbours}) {
    Bench bench(GetParam());
    const Matrix values = bench.put(x, 4);
    bench.backend->rotate(Heads::of(values, head), pairing, bench.put(angles, 4));
    expect_close(bench.get(values), 1e-5, [&](size_t i) -> double {
      const size_t place = i % head;
      if (place >= 2 * half) return x[i];
      const bool halves = pairing == Pairing::halves;
      const size_t distance = halves ? half : 1;
      const double partner = (halves ? place < half : place % 2 == 0) ? -x[i + distance] : x[i - distance];
      const size_t angle = i / values.columns * 2 * half + (halves ? place % half : place / 2);
      return x[i] * angles[angle] + partner * angles[angle + half];
    });
  }
}

TEST_P(Conformance, AddsAndMovesRowsAndHeads) {
  Bench bench(GetParam());
  const Matrix values = bench.put({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, 3);
  const Matrix output = bench.put(std::vector<float>(8), 2);
  bench.backend->mix_rows(values, {{2, 1}, {0, -2}, {1, 0.5}, {1, 1}}, output);
  EXPECT_EQ(bench.get(output), (std::vector<float>{7, 6, 5, 4, 7.5, 9, 10.5, 12}));
  bench.backend->keep_rows(values, {1, 2});
  bench.backend->copy_heads(Heads::of(values.row_range(0, 2), 2).column_range(1, 1),
                            Heads::of(output.column_range(1, 2), 1));
  EXPECT_EQ(bench.get(output), (std::vector<float>{7, 6, 8, 4, 7.5, 10, 12, 12}));
  bench.backend->add(output, bench.put({100, 200, 300, 400}, 1));
  bench.backend->add(output, values.row_range(0, 2));
  EXPECT_EQ(bench.get(output), (std::vector<float>{112, 212, 315, 412, 116.5, 220, 323, 424}));
}

}  // namespace
}  // namespace noria::testing
