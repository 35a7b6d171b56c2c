#include "conformance.h"
#include "random_weight.h"

namespace noria::testing {
namespace {

// Exact in BF16 and as bytes with a scale for each 16, so that one tolerance suits every kind of arithmetic.
std::vector<float> exact_activations(size_t rows, size_t columns) {
  std::vector<float> values = random_floats(rows * columns, 1, 70);
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t column = i % columns;
    values[i] =
        std::ldexp(column % 16 == 3 ? 127 : std::round(values[i]), -6 - static_cast<int>(column / 32 % 3));
  }
  return values;
}

// Beside the order of the sum, a card rounds a quantised tile to F16 where rows are many.
double tolerance_for(const Candidate& candidate, const WeightView& weight) {
  const auto inputs = static_cast<double>(weight.inputs());
  if (weight.format.is_plain()) return 3e-7 * inputs;
  return candidate.has_device ? 2e-3 * std::sqrt(inputs) : 2e-6 * inputs;
}

double dot(const float* a, const float* b, size_t count) {
  return std::inner_product(a, a + count, b, 0.0, std::plus(), std::multiplies<double>());
}

struct Product {
  WeightView weight;
  size_t rows;
  std::vector<float> activations = exact_activations(rows, weight.inputs());

  // Multiplies a range of the rows into the middle of a wider matrix, whose edges must not change.
  std::vector<float> run(Bench& bench, size_t first, size_t count, size_t tile_rows,
                         bool on_device = false) const {
    const size_t outputs = weight.outputs();
    const Matrix frame = bench.put(std::vector<float>(count * (outputs + 2), 7), count);
    const Matrix output = frame.column_range(1, outputs);
    const Matrix input = bench.put(activations, rows).row_range(first, count);
    const Operand operand =
        bench.backend->pack(input, weight, bench.allocate(Operand::bytes(count, input.columns)));
    for (size_t row = 0; row < weight.rows; row += tile_rows) {
      const WeightView view = weight.row_range(row, std::min(tile_rows, weight.rows - row));
      // Every third tile stays on a device, if there is one.
      Tile tile{view, row, {}};
      if (on_device && row / tile_rows % 3 == 1)
        tile = {bench.backend->keep(tile, bench.allocate(2 * MiB).get()), row, {}, true};
      bench.backend->multiply(operand, tile, output.column_range(row - tile.first_input(), view.outputs()));
    }
    EXPECT_EQ(bench.get(frame.column_range(0, 1)), std::vector<float>(count, 7));
    EXPECT_EQ(bench.get(frame.column_range(outputs + 1, 1)), std::vector<float>(count, 7));
    return bench.get(output);
  }
};

// Shapes are rows, outputs and inputs. Stored rows grow to whole blocks.
template <class Check>
void for_each_weight(const std::vector<std::array<size_t, 3>>& shapes, bool plain, const Check& check) {
  size_t variant = 0;
  for (const Format format : Format::all()) {
    for (const Layout layout : {Layout::output_major, Layout::input_major}) {
      for (auto [rows, outputs, inputs] : format.is_plain() == plain ? shapes : decltype(shapes){}) {
        SCOPED_TRACE(::testing::Message()
                     << format.name() << " layout " << static_cast<int>(layout) << " variant " << variant
                     << ": " << rows << " x " << inputs << " -> " << outputs);
        if (layout == Layout::input_major) std::swap(outputs, inputs);
        if (format.is_packed() && layout == Layout::input_major) outputs = round_up(outputs, run_values);
        check(RandomWeight(format, layout, outputs, round_up(inputs, format.column_unit()), variant++), rows);
      }
    }
  }
}

TEST_P(Conformance, Multiply) {
  Bench bench(GetParam());
  const auto check = [&](const RandomWeight& weight, size_t rows) {
    const Product product{weight.view(), rows};
    const std::vector<float> values = weight.values();
    const size_t outputs = weight.view().outputs();
    const size_t inputs = weight.view().inputs();
    expect_close(product.run(bench, 0, rows, 256, GetParam().has_device),
                 tolerance_for(GetParam(), weight.view()), [&](size_t i) {
                   return dot(&product.activations[i / outputs * inputs], &values[i % outputs * inputs],
                              inputs);
                 });
    bench.clear();
  };
  for_each_weight({{1, 1, 1},
                   {1, 37, 1100},
                   {2, 300, 33},
                   {3, 16, 64},
                   {4, 49, 515},
                   {8, 2100, 8},
                   {9, 5, 2100},
                   {5, 64, 256},
                   {13, 259, 301},
                   {401, 19, 70}},
                  true, check);
  for_each_weight({{1, 37, 1100}, {2, 1, 1}, {4, 270, 90}, {7, 16, 256}, {13, 67, 301}, {3, 33, 500}}, false,
                  check);
}

TEST_P(Conformance, MultipliesEachHeadBothWays) {
  constexpr size_t heads = 3;
  constexpr size_t step = 96;
  Bench bench(GetParam());
  const auto check = [&](const RandomWeight& weight, size_t rows) {
    const WeightView& view = weight.view();
    const bool may_be_input_major =
        view.format.is_plain() || (view.format.is_packed() && view.format != Format::of<PackedNibbles>());
    if (view.layout == Layout::input_major && !may_be_input_major) return;
    const std::vector<float> values = weight.values();
    for (const HeadWeights own : {HeadWeights{0, 32, step, true}, HeadWeights{32, 64, step, false}}) {
      const size_t inputs = own.backwards ? own.outputs : view.inputs();
      const size_t outputs = own.backwards ? view.inputs() : own.outputs;
      const std::vector<float> activations = exact_activations(rows * heads, inputs);
      const Matrix output = bench.put(std::vector<float>(rows * heads * outputs), rows);
      bench.backend->multiply_heads(Heads::of(bench.put(activations, rows), inputs), {view, 0, {}}, own,
                                    Heads::of(output, outputs));
      expect_close(bench.get(output), tolerance_for(GetParam(), view), [&](size_t i) {
        const float* matrix = &values[(own.first_output + i / outputs % heads * step) * view.inputs()];
        double sum = 0;
        for (size_t k = 0; k < inputs; ++k)
          sum += double{activations[i / outputs * inputs + k]} *
                 matrix[own.backwards ? k * outputs + i % outputs : i % outputs * inputs + k];
        return sum;
      });
    }
    bench.clear();
  };
  for (const bool plain : {true, false})
    for_each_weight({{1, heads * step, 70}, {9, heads * step, 40}}, plain, check);
}

TEST_P(Conformance, MultipliesValuesFarOutsideTheRangeOfF16) {
  for_each_weight({{20, 9, 300}}, true, [&](const RandomWeight& weight, size_t rows) {
    Bench bench(GetParam());
    Product product{weight.view(), rows};
    const Format format = product.weight.format;
    const std::vector<float> plain = product.run(bench, 0, rows, 256);
    const auto exponent = [](size_t row) { return row % 2 == 0 ? 30 : -30; };
    const int weight_exponent = format == Format::of<F16>() ? 0 : 20;
    for (size_t i = 0; i < product.activations.size(); ++i)
      product.activations[i] = std::ldexp(product.activations[i], exponent(i / product.weight.inputs()));
    std::vector<float> values = decode(format, {reinterpret_cast<const char*>(product.weight.planes[0].start),
                                                product.weight.plane_bytes(0)});
    for (float& value : values) value = std::ldexp(value, weight_exponent);
    const std::string larger = encode(format, values);
    product.weight.planes[0].start = reinterpret_cast<const std::byte*>(larger.data());
    const std::vector<float> scaled = product.run(bench, 0, rows, 256);
    expect_close(plain, 0, [&](size_t i) {
      return std::ldexp(scaled[i], -weight_exponent - exponent(i / product.weight.outputs()));
    });
  });
}

class CpuBits : public Conformance {};

INSTANTIATE_TEST_SUITE_P(Cpu, CpuBits, ::testing::ValuesIn(cpu_candidates()));

TEST_P(CpuBits, ProductsIgnoreRowsThreadsAndTiles) {
  std::array<Bench, 3> benches{Bench(GetParam(), 1), Bench(GetParam(), 2), Bench(GetParam(), 3)};
  const auto check = [&](const RandomWeight& weight, size_t rows) {
    const Product product{weight.view(), rows, random_floats(rows * weight.view().inputs(), 3)};
    std::vector<float> pieces;
    size_t first = 0;
    for (const size_t count : {1, 2, 3, 4, 5, 8}) {
      const auto piece = product.run(benches[count % 3], first, count, 256);
      pieces.insert(pieces.end(), piece.begin(), piece.end());
      first += count;
    }
    EXPECT_EQ(pieces, product.run(benches[0], 0, rows, 2048));
  };
  for_each_weight({{23, 277, 1075}}, true, check);
  for_each_weight({{23, 277, 545}, {23, 4200, 33}}, false, check);
}

TEST_P(CpuBits, RowsInLanesGiveTheBitsOfSingleRows) {
  Bench bench(GetParam(), 2);
  const RandomWeight weight(Format::of<Bf16>(), Layout::output_major, 77, 2336, 0);
  const Product product{weight.view(), 130, random_floats(130 * weight.view().inputs(), 3)};
  std::vector<float> singles;
  for (size_t row = 0; row < product.rows; ++row) {
    const auto single = product.run(bench, row, 1, 2048);
    singles.insert(singles.end(), single.begin(), single.end());
  }
  for (const size_t rows : {130, 128, 97, 64, 33, 17, 16, 5}) {
    singles.resize(rows * weight.view().outputs());
    EXPECT_EQ(product.run(bench, 0, rows, 70), singles) << rows;
  }
}

TEST_P(CpuBits, ASketchIsAsCloseAsFourBitsAllow) {
  constexpr size_t rows = 3;
  constexpr size_t columns = 17 * run_values;
  constexpr Format rough = Format::of<Q4_0>();
  std::vector<float> values = rounded(Format::of<Bf16>(), random_floats(rows * columns, 5));
  std::fill_n(values.begin(), run_values, 0.0F);
  const std::string stored = encode(Format::of<Bf16>(), values);
  std::vector<std::byte> sketch(rows * rough.row_bytes(columns));
  GetParam().kernels->sketch(WeightView::dense(Format::of<Bf16>(), Layout::output_major, rows, columns,
                                               reinterpret_cast<const std::byte*>(stored.data())),
                             sketch.data());
  const auto view = WeightView::dense(rough, Layout::output_major, rows, columns, sketch.data());
  std::vector<float> decoded(columns);
  double error = 0;
  for (size_t row = 0; row < rows; ++row) {
    view.decode_row(row, decoded.data());
    for (size_t i = 0; i < columns; ++i) error += std::pow(decoded[i] - values[row * columns + i], 2);
  }
  // Plain rounding of normal values leaves 0.086.
  EXPECT_LT(std::sqrt(error / (rows * columns)), 0.086);
}

}  // namespace
}  // namespace noria::testing
