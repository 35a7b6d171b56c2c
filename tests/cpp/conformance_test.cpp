// Every operation and format, on every back end, against plain formulas in double precision.

#include <cmath>
#include <numbers>
#include <numeric>

#include "backends.h"

namespace noria::testing {
namespace {

class Conformance : public ::testing::TestWithParam<Candidate> {};

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, ::testing::ValuesIn(cpu_candidates()));
INSTANTIATE_TEST_SUITE_P(Gpu, Conformance, ::testing::ValuesIn(gpu_candidates()));

template <class Expected>
void expect_close(const std::vector<float>& actual, double tolerance, const Expected& expected) {
  for (size_t i = 0; i < actual.size(); ++i) ASSERT_NEAR(actual[i], expected(i), tolerance) << "at " << i;
}

std::vector<float> rounded(Format format, const std::vector<float>& values) {
  return decode(format, encode(format, values));
}

struct Product {
  Format format;
  Layout layout;
  size_t rows;
  size_t outputs;
  size_t inputs;

  // Exact in BF16, so that one tolerance suits every kind of arithmetic.
  std::vector<float> activations = rounded(Format::of<Bf16>(), random_floats(rows* inputs, 1));
  std::string weight = encode(format, random_floats(outputs* inputs, 2));

  // Multiplies a range of the rows into the middle of a wider matrix, whose edges must not change.
  std::vector<float> run(Bench& bench, size_t first, size_t count, size_t tile_rows,
                         bool on_device = false) const {
    const std::string odd = "?" + weight;
    const Matrix frame = bench.put(std::vector<float>(count * (outputs + 2), 7), count);
    const Matrix output = frame.column_range(1, outputs);
    const Matrix input = bench.put(activations, rows).row_range(first, count);
    const Operand operand = bench.backend->pack(input, format, bench.allocate(Operand::bytes(count, inputs)));
    const bool by_outputs = layout == Layout::output_major;
    const size_t stored_rows = by_outputs ? outputs : inputs;
    const size_t columns = by_outputs ? inputs : outputs;
    for (size_t row = 0; row < stored_rows; row += tile_rows) {
      const auto* start = reinterpret_cast<const std::byte*>(&odd[1 + row * format.row_bytes(columns)]);
      const WeightView view{format, layout, std::min(tile_rows, stored_rows - row), columns, {start}};
      // Every third tile stays on a device, if there is one.
      Tile tile{view, row, {}};
      if (on_device && row / tile_rows % 3 == 1)
        tile = {bench.backend->keep(tile, bench.allocate(view.plane_bytes(0)).get()), row, {}, true};
      bench.backend->multiply(operand, tile, output.column_range(by_outputs ? row : 0, view.outputs()));
    }
    EXPECT_EQ(bench.get(frame.column_range(0, 1)), std::vector<float>(count, 7));
    EXPECT_EQ(bench.get(frame.column_range(outputs + 1, 1)), std::vector<float>(count, 7));
    return bench.get(output);
  }
};

template <class Check>
void for_each_product(std::initializer_list<std::array<size_t, 3>> shapes, const Check& check) {
  for (const Format format : Format::all()) {
    for (const Layout layout : {Layout::output_major, Layout::input_major}) {
      for (const auto [rows, outputs, inputs] : shapes) {
        SCOPED_TRACE(::testing::Message() << format.name() << " layout " << static_cast<int>(layout) << ": "
                                          << rows << " x " << inputs << " -> " << outputs);
        check(Product{format, layout, rows, outputs, inputs});
      }
    }
  }
}

TEST_P(Conformance, Multiply) {
  const auto check = [&](const Product& product) {
    Bench bench(GetParam());
    const std::vector<float> weight = decode(product.format, product.weight);
    const bool by_outputs = product.layout == Layout::output_major;
    expect_close(product.run(bench, 0, product.rows, 256, GetParam().has_device),
                 3e-7 * static_cast<double>(product.inputs), [&](size_t i) {
                   const size_t output = i % product.outputs;
                   double sum = 0;
                   for (size_t k = 0; k < product.inputs; ++k) {
                     sum += double{product.activations[i / product.outputs * product.inputs + k]} *
                            weight[by_outputs ? output * product.inputs + k : k * product.outputs + output];
                   }
                   return sum;
                 });
  };
  for_each_product({{1, 1, 1},
                    {1, 37, 1100},
                    {2, 300, 33},
                    {3, 16, 64},
                    {4, 49, 515},
                    {8, 2100, 8},
                    {9, 5, 2100},
                    {5, 64, 256},
                    {13, 259, 301},
                    {401, 19, 70}},
                   check);
}

TEST_P(Conformance, MultipliesValuesFarOutsideTheRangeOfF16) {
  for (const Layout layout : {Layout::output_major, Layout::input_major}) {
    for (const Format format : Format::all()) {
      Bench bench(GetParam());
      Product product{format, layout, 20, 9, 300};
      const std::vector<float> plain = product.run(bench, 0, product.rows, 256);
      const auto exponent = [](size_t row) { return row % 2 == 0 ? 30 : -30; };
      const int weight_exponent = format == Format::of<F16>() ? 0 : 20;
      for (size_t i = 0; i < product.activations.size(); ++i)
        product.activations[i] = std::ldexp(product.activations[i], exponent(i / product.inputs));
      std::vector<float> weight = decode(format, product.weight);
      for (float& value : weight) value = std::ldexp(value, weight_exponent);
      product.weight = encode(format, weight);
      const std::vector<float> scaled = product.run(bench, 0, product.rows, 256);
      expect_close(plain, 0, [&](size_t i) {
        return std::ldexp(scaled[i], -weight_exponent - exponent(i / product.outputs));
      });
    }
  }
}

TEST_P(Conformance, Norms) {
  constexpr size_t columns = 173;
  const auto x = random_floats(3 * columns, 1, 5);
  const auto scale = random_floats(columns, 2);
  const auto bias = random_floats(columns, 3);
  for (const NormKind kind : {NormKind::rms, NormKind::layer}) {
    const bool centred = kind == NormKind::layer;
    Bench bench(GetParam());
    const Matrix output = bench.put(x, 3);
    bench.backend->norm(bench.put(x, 3), kind, 0.5, bench.put(scale, 1),
                        centred ? bench.put(bias, 1) : Matrix{}, output);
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
  using Formula = double (*)(double);
  const std::array<std::pair<Activation, Formula>, 4> formulas{{
      {Activation::silu, [](double x) { return x / (1 + std::exp(-x)); }},
      {Activation::relu, [](double x) { return std::max(x, 0.0); }},
      {Activation::gelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
      {Activation::gelu_tanh,
       [](double x) {
         return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
       }},
  }};
  auto x = random_floats(402, 1, 4);
  x[0] = -1e4;
  x[1] = -90;
  x[2] = 0;
  const auto factors = random_floats(x.size(), 2);
  for (const auto& formula : formulas) {
    for (const bool gated : {false, true}) {
      Bench bench(GetParam());
      const Matrix values = bench.put(x, 2);
      bench.backend->activate(values, formula.first, gated ? bench.put(factors, 2) : Matrix{});
      expect_close(bench.get(values), 3e-6,
                   [&](size_t i) { return formula.second(x[i]) * (gated ? factors[i] : 1); });
    }
  }
}

TEST_P(Conformance, RotateAddAndKeepRows) {
  constexpr size_t half = 19;
  constexpr size_t columns = 6 * half;
  const auto x = random_floats(4 * columns, 1);
  const auto angles = random_floats(8 * half, 2);
  const auto bias = random_floats(columns, 3);
  Bench bench(GetParam());
  const Matrix values = bench.put(x, 4);
  const Matrix original = bench.put(x, 4);
  const Matrix one_row = bench.put(bias, 1);
  bench.backend->rotate(values, 2 * half, bench.put(angles, 4));
  bench.backend->add(values, one_row);
  bench.backend->add(values, original);
  bench.backend->keep_rows(values, {1, 3});
  expect_close(bench.get(values.row_range(0, 2)), 1e-5, [&](size_t kept) {
    const size_t row = 2 * (kept / columns) + 1;
    const size_t i = row * columns + kept % columns;
    const double partner = i % (2 * half) < half ? -x[i + half] : x[i - half];
    const size_t angle = row * 2 * half + i % half;
    return x[i] * angles[angle] + partner * angles[angle + half] + bias[i % columns] + x[i];
  });
}

// One sequence's queries, keys and values, all exact in the cache's format.
struct Sequence {
  AttentionShape shape;
  size_t tokens;
  size_t columns = (shape.heads + 2 * shape.kv_heads) * shape.head_size;
  std::vector<float> qkv = rounded(shape.kv_format, random_floats(tokens* columns, 1));

  double expected(size_t position, size_t column) const {
    const size_t size = shape.head_size;
    const size_t key = (shape.heads + column / size / (shape.heads / shape.kv_heads)) * size;
    double total = 0;
    double mixed = 0;
    for (size_t token = 0; token <= position; ++token) {
      const float* query = &qkv[position * columns + round_down(column, size)];
      const double share =
          std::exp(shape.scale * std::inner_product(query, query + size, &qkv[token * columns + key], 0.0));
      total += share;
      mixed += share * qkv[token * columns + key + shape.kv_heads * size + column % size];
    }
    return mixed / total;
  }

  std::vector<Buffer> pages(Bench& bench) const {
    std::vector<Buffer> list(tokens / AttentionShape::page_slots + 2);
    for (Buffer& page : list) page = bench.allocate_page(shape.page_bytes());
    return list;
  }

  std::vector<float> attend(Bench& bench, KvRun run) const {
    const Matrix output = bench.put(std::vector<float>(run.rows * shape.heads * shape.head_size), run.rows);
    bench.backend->attend(shape, {run}, bench.put(qkv, tokens).row_range(run.first_position, run.rows),
                          output);
    return bench.get(output);
  }
};

TEST_P(Conformance, Attention) {
  for (const AttentionShape shape : {AttentionShape{6, 2, 10, 0.4F, Format::of<Bf16>()},
                                     AttentionShape{2, 2, 72, 0.2F, Format::of<Bf16>()},
                                     AttentionShape{1, 1, 136, 0.1F, Format::of<F16>()}}) {
    const Sequence sequence{shape, 140};
    const size_t width = shape.heads * shape.head_size;
    Bench bench(GetParam());
    const auto pages = sequence.pages(bench);
    // The shares of the values may be rounded to the cache's format.
    const double tolerance = shape.kv_format == Format::of<Bf16>() ? 4e-3 : 5e-4;
    for (const auto& range : {std::pair<size_t, size_t>{0, 70}, {70, 1}, {71, 69}}) {
      const size_t first = range.first;
      expect_close(sequence.attend(bench, {0, range.second, first, first, pages, {}}), tolerance,
                   [&](size_t i) { return sequence.expected(first + i / width, i % width); });
    }
  }
}

TEST_P(Conformance, DisplacedTokensAttendAsIfInPlace) {
  const Sequence sequence{{4, 2, 16, 0.25F, Format::of<Bf16>()}, 67};
  Bench bench(GetParam());
  const auto plain = sequence.pages(bench);
  const auto moved = sequence.pages(bench);
  sequence.attend(bench, {0, 62, 0, 0, plain, {}});
  bench.backend->copy(plain[0], moved[0], sequence.shape.page_bytes());

  const std::vector<Displaced> tokens{{127, 62}, {128, 63}, {129, 64}, {130, 65}};
  EXPECT_EQ(sequence.attend(bench, {0, 4, 62, 127, moved, tokens}),
            sequence.attend(bench, {0, 4, 62, 62, plain, {}}));
  bench.backend->settle(sequence.shape, moved, tokens);
  EXPECT_EQ(sequence.attend(bench, {0, 1, 66, 66, moved, {}}),
            sequence.attend(bench, {0, 1, 66, 66, plain, {}}));
}

class CpuBits : public Conformance {};

INSTANTIATE_TEST_SUITE_P(Cpu, CpuBits, ::testing::ValuesIn(cpu_candidates()));

TEST_P(CpuBits, ProductsIgnoreRowsThreadsAndTiles) {
  for_each_product({{23, 277, 1075}}, [&](Product product) {
    product.activations = random_floats(product.activations.size(), 3);
    Bench whole(GetParam(), 1);
    std::vector<float> pieces;
    size_t first = 0;
    for (const size_t count : {1, 2, 3, 4, 5, 8}) {
      Bench bench(GetParam(), 1 + count % 3);
      const auto piece = product.run(bench, first, count, 256);
      pieces.insert(pieces.end(), piece.begin(), piece.end());
      first += count;
    }
    EXPECT_EQ(pieces, product.run(whole, 0, product.rows, 2048));
  });
}

}  // namespace
}  // namespace noria::testing
