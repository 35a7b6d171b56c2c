#include "conformance.h"

namespace noria::testing {
namespace {

// One sequence's queries, keys and values, all exact in the cache's format.
struct Sequence {
  AttentionShape shape;
  size_t tokens;
  std::vector<float> sinks{};
  std::vector<float> slopes{};
  size_t queries = shape.heads * shape.head_size;
  size_t keys = shape.kv_heads * shape.head_size;
  size_t columns = queries + 2 * keys;
  size_t width = shape.heads * shape.value_size();
  std::vector<float> qkv = rounded(shape.kv_format, random_floats(tokens* columns, 1));

  std::vector<double> expected(size_t position) const {
    std::vector<double> mixed(width);
    for (size_t head = 0; head < shape.heads; ++head) {
      const size_t key = queries + head / (shape.heads / shape.kv_heads) * shape.head_size;
      const float* query = &qkv[position * columns + head * shape.head_size];
      const std::span own = std::span(mixed).subspan(head * shape.value_size(), shape.value_size());
      double total = sinks.empty() ? 0 : std::exp(sinks[head]);
      for (size_t token = 0; token <= position; ++token) {
        if (shape.window > 0 && position - token >= shape.window) continue;
        if (shape.chunk > 0 && position / shape.chunk != token / shape.chunk) continue;
        double score = shape.scale *
                       std::inner_product(query, query + shape.head_size, &qkv[token * columns + key], 0.0);
        if (shape.soft_cap > 0) score = shape.soft_cap * std::tanh(score / shape.soft_cap);
        if (!slopes.empty()) score -= slopes[head] * static_cast<double>(position - token);
        total += std::exp(score);
        for (size_t i = 0; i < own.size(); ++i)
          own[i] += std::exp(score) * qkv[token * columns + key + (shape.latent > 0 ? 0 : keys) + i];
      }
      for (double& value : own) value /= total;
    }
    return mixed;
  }

  std::vector<Buffer> pages(Bench& bench) const {
    std::vector<Buffer> list(tokens / AttentionShape::page_slots + 2);
    for (Buffer& page : list) page = bench.allocate_page(shape.page_bytes());
    return list;
  }

  std::vector<float> attend(Bench& bench, KvRun run) const {
    const Matrix output = bench.put(std::vector<float>(run.rows * width), run.rows);
    const Matrix rows = bench.put(qkv, tokens).row_range(run.first_position, run.rows);
    const auto optional = [&](const std::vector<float>& values) {
      return values.empty() ? Matrix{} : bench.put(values, 1);
    };
    const AttentionInput input{rows.column_range(0, queries), rows.column_range(queries, keys),
                               shape.latent > 0 ? Matrix{} : rows.column_range(queries + keys, keys),
                               optional(sinks), optional(slopes)};
    bench.backend->attend(shape, {run}, input, output);
    return bench.get(output);
  }
};

TEST_P(Conformance, Attention) {
  constexpr Format bf16 = Format::of<Bf16>();
  constexpr Format f16 = Format::of<F16>();
  for (const Sequence& sequence : {
           Sequence{{6, 2, 10, 0.4F, bf16}, 140},
           Sequence{{2, 2, 72, 0.2F, bf16}, 140},
           Sequence{{1, 1, 136, 0.1F, f16}, 140},
           Sequence{
               {.heads = 2, .kv_heads = 1, .head_size = 8, .kv_format = f16, .window = 5}, 270, {0.5, 3}},
           Sequence{
               {.heads = 1, .kv_heads = 1, .head_size = 8, .kv_format = f16, .window = 70, .soft_cap = 2},
               270},
           Sequence{{.heads = 2, .kv_heads = 2, .head_size = 8, .kv_format = f16, .chunk = 100},
                    270,
                    {},
                    {0.25, 0.01}},
           Sequence{
               {.heads = 3, .kv_heads = 1, .head_size = 21, .scale = 0.3F, .kv_format = f16, .latent = 17},
               140},
           Sequence{
               {.heads = 1, .kv_heads = 1, .head_size = 300, .scale = 0.1F, .kv_format = bf16, .latent = 270},
               72},
       }) {
    Bench bench(GetParam());
    auto pages = sequence.pages(bench);
    // The shares of the values may be rounded to the cache's format.
    const double tolerance = sequence.shape.kv_format == bf16 ? 4e-3 : 5e-4;
    size_t first = 0;
    for (const size_t end : {size_t{70}, size_t{71}, sequence.tokens - 1, sequence.tokens}) {
      std::fill_n(pages.begin(), sequence.shape.first_visible(first) / AttentionShape::page_slots, nullptr);
      std::vector<double> expected;
      for (size_t position = first; position < end; ++position) {
        const std::vector<double> row = sequence.expected(position);
        expected.insert(expected.end(), row.begin(), row.end());
      }
      if (end > first)
        expect_close(sequence.attend(bench, {0, end - first, first, first, pages, {}}), tolerance,
                     [&](size_t i) { return expected[i]; });
      first = end;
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

struct DeltaRule {
  RecurrentShape shape;
  size_t tokens;
  size_t keys = shape.key_heads * shape.key_size;
  size_t width = shape.value_heads * shape.value_size;
  size_t columns = 2 * keys + width;
  std::vector<float> channels = random_floats(tokens * columns, 1);
  std::vector<float> strengths = random_floats(tokens * shape.value_heads, 2);
  std::vector<float> steps = random_floats(tokens * shape.value_heads, 3);
  std::vector<float> convolution = random_floats(shape.kernel * columns, 4);
  std::vector<float> rates = {-0.1F, -1, -0.01F, -3, -0.3F, -0.5F};

  // With a `length`, the part is scaled to it.
  std::vector<double> convolved(size_t token, size_t first, size_t count, double length = 0) const {
    std::vector<double> part(count);
    for (size_t i = 0; i < count; ++i) {
      for (size_t back = 0; back < shape.kernel && back <= token; ++back)
        part[i] += channels[(token - back) * columns + first + i] *
                   convolution[(shape.kernel - 1 - back) * columns + first + i];
      part[i] /= 1 + std::exp(-part[i]);
    }
    const double own_length = std::sqrt(std::inner_product(part.begin(), part.end(), part.begin(), 1e-6));
    for (double& value : part) value *= length > 0 ? length / own_length : 1;
    return part;
  }

  std::vector<double> expected() const {
    std::vector<double> results(tokens * width);
    for (size_t column = 0; column < width; ++column) {
      const size_t head = column / shape.value_size;
      const size_t first = head / shape.group() * shape.key_size;
      std::vector<double> state(shape.key_size);
      for (size_t token = 0; token < tokens; ++token) {
        const auto query = convolved(token, first, shape.key_size, 1 / std::sqrt(shape.key_size));
        const auto key = convolved(token, keys + first, shape.key_size, 1);
        const size_t gate = token * shape.value_heads + head;
        for (double& value : state) value *= std::pow(1 + std::exp(steps[gate]), rates[head]);
        const double surprise = convolved(token, 2 * keys + column, 1)[0] -
                                std::inner_product(key.begin(), key.end(), state.begin(), 0.0);
        for (size_t i = 0; i < state.size(); ++i)
          state[i] += key[i] * surprise / (1 + std::exp(-strengths[gate]));
        results[token * width + column] = std::inner_product(query.begin(), query.end(), state.begin(), 0.0);
      }
    }
    return results;
  }
};

TEST_P(Conformance, Recurrence) {
  const DeltaRule rule{{3, 6, 19, 70, 4}, 12};
  Bench bench(GetParam());
  std::vector<Buffer> pages(2 * rule.shape.key_heads);
  for (Buffer& page : pages) page = bench.allocate_page(rule.shape.page_bytes());
  const RecurrentInput input{bench.put(rule.channels, rule.tokens), bench.put(rule.strengths, rule.tokens),
                             bench.put(rule.steps, rule.tokens), bench.put(rule.rates, 1),
                             bench.put(rule.convolution, rule.shape.kernel)};
  const Matrix output = bench.put(std::vector<float>(rule.tokens * rule.width), rule.tokens);
  size_t first = 0;
  for (const size_t rows : {2, 1, 8, 1}) {
    bench.backend->recur(rule.shape, {{first, rows, first, first, pages, {}}}, input, output);
    bench.backend->finish();
    for (size_t i = 0; i < pages.size(); i += 2) std::swap(pages[i], pages[i + 1]);
    first += rows;
  }
  const std::vector<double> expected = rule.expected();
  expect_close(bench.get(output), 1e-5, [&](size_t i) { return expected[i]; });
}

}  // namespace
}  // namespace noria::testing
