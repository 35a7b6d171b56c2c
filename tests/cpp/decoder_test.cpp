#include "model/decoder.h"

#include <cmath>
#include <numeric>

#include "backends.h"
#include "engine/blueprint.h"

namespace noria::testing {
namespace {

using Logits = std::vector<std::vector<float>>;

class Forward : public ::testing::TestWithParam<Candidate> {
 protected:
  static Blueprint open(const TemporaryFolder& folder) {
    write_tiny_llama(folder);
    return {folder.path(), {.device = "cpu"}, Blueprint::Weights::required};
  }

  Forward() {
    store.place({{blueprint.tilings.dense.total_room() / 2, 3 * blueprint.tilings.dense.largest_room()}});
  }

  KvCache new_sequence() { return KvCache(pool); }

  static void append_chain(std::vector<Row>& rows, KvCache& sequence, const std::vector<size_t>& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      const auto parent = i > 0 ? std::optional(rows.size() - 1) : std::nullopt;
      rows.push_back({tokens[i], sequence.length() + i, &sequence, parent, i + 1 == tokens.size()});
    }
  }

  Logits run(const std::vector<Row>& rows, const std::vector<size_t>& committed) {
    Logits logits;
    const RowLayout layout(rows);
    decoder.forward(layout, workspace, [&](size_t first_token, Matrix block) {
      logits.resize(block.rows);
      for (size_t row = 0; row < block.rows; ++row) {
        EXPECT_EQ(logits[row].size(), first_token);
        logits[row].insert(logits[row].end(), block.row(row), block.row(row) + block.columns);
      }
    });
    for (const size_t row : committed) layout.commit(row);
    return logits;
  }

  std::vector<float> extend(KvCache& sequence, const std::vector<size_t>& tokens) {
    std::vector<Row> rows;
    append_chain(rows, sequence, tokens);
    return run(rows, {rows.size() - 1}).at(0);
  }

  // The logits after `prefix` and `tokens`, from a pass of their own.
  std::vector<float> alone(const std::vector<size_t>& tokens) {
    std::vector<size_t> all = prefix;
    all.insert(all.end(), tokens.begin(), tokens.end());
    KvCache sequence = new_sequence();
    return extend(sequence, all);
  }

  TemporaryFolder folder;
  Blueprint blueprint = open(folder);
  Heartbeat heartbeat;
  std::unique_ptr<Backend> backend = GetParam().make(heartbeat, 2);
  PagePool pool{*backend, blueprint.budget.needs().kv_layers};
  WeightStore store{blueprint.tilings, *backend, heartbeat};
  Decoder decoder{blueprint.model, store, *backend};
  Workspace workspace{blueprint.model, *backend, 80};

  // It ends two tokens before a page does.
  std::vector<size_t> prefix = [] {
    std::vector<size_t> tokens(62);
    std::iota(tokens.begin(), tokens.end(), 100);
    return tokens;
  }();
};

INSTANTIATE_TEST_SUITE_P(Cpu, Forward, ::testing::ValuesIn(cpu_candidates()));

TEST_P(Forward, EachBranchOfATreeMatchesItsOwnChain) {
  KvCache sequence = new_sequence();
  extend(sequence, prefix);
  const std::vector<std::optional<size_t>> parents{{}, 0, 0, 2, 1, {}, 3, 5};
  std::vector<Row> rows;
  std::vector<std::vector<size_t>> paths;
  for (const auto parent : parents) {
    paths.push_back(parent ? paths[*parent] : std::vector<size_t>());
    paths.back().push_back(7 + rows.size());
    rows.push_back({paths.back().back(), prefix.size() + paths.back().size() - 1, &sequence, parent, true});
  }
  const Logits logits = run(rows, {6});
  for (size_t row = 0; row < rows.size(); ++row) EXPECT_EQ(logits[row], alone(paths[row])) << "row " << row;

  paths[6].push_back(99);
  EXPECT_EQ(extend(sequence, {99}), alone(paths[6]));
}

TEST_P(Forward, SequencesShareAPrefixAndAPass) {
  KvCache first = new_sequence();
  extend(first, prefix);
  KvCache second = first;
  EXPECT_EQ(first.pages(0)[0], second.pages(0)[0]);

  std::vector<Row> rows;
  append_chain(rows, first, {1, 2, 3});
  append_chain(rows, second, {4});
  EXPECT_EQ(run(rows, {2, 3}), (Logits{alone({1, 2, 3}), alone({4})}));
  first.truncate(63);
  EXPECT_EQ(extend(first, {5}), alone({1, 5}));
  EXPECT_EQ(extend(second, {6}), alone({4, 6}));
}

TEST(KvCache, FreesPagesThatLeaveAWindowAndKeepsToItsEstimate) {
  Bench bench(cpu_candidates().front());
  const AttentionShape shape{
      .heads = 1, .kv_heads = 1, .head_size = 16, .kv_format = Format::of<F16>(), .window = 100};
  const std::array<KvShape, 1> layers{shape};
  PagePool pool(*bench.backend, layers);
  KvCache sequence(pool);
  std::mt19937 random(1);
  while (sequence.length() < 5000) {
    const size_t rows = 1 + random() % 130;
    sequence.extend(rows);
    const auto pages = sequence.pages(0);
    const auto held = static_cast<size_t>(
        std::count_if(pages.begin(), pages.end(), [](const Buffer& page) { return page != nullptr; }));
    ASSERT_LE(held * shape.page_bytes(), KvCache::bytes(layers, sequence.length() + rows, rows));
    ASSERT_TRUE(pages[shape.first_visible(sequence.length()) / AttentionShape::page_slots]);
    sequence.commit(rows);
  }
  EXPECT_EQ(KvCache::bytes(layers, 5000, 1), KvCache::bytes(layers, 1'000'000, 1));
  EXPECT_EQ(sequence.reusable(4000), 0);
  EXPECT_EQ(sequence.reusable(9000), sequence.length());
}

TEST(Routing, ChoosesWithTheBiasAndWeighsWithout) {
  const Routing routing{.chosen = 2,
                        .scoring = Routing::Scoring::sigmoid,
                        .normalised = true,
                        .scale = 3,
                        .groups = 2,
                        .kept_groups = 1,
                        .ranked_by = 2};
  const std::array<float, 6> logits{9, -9, -9, 0, 0, 0};
  const auto choices = routing.choose(logits, std::array<float, 6>{0, 0, 0, 0, 0.25, 0.5});
  ASSERT_EQ(choices.size(), 2);
  EXPECT_EQ(choices[0].expert, 5);
  EXPECT_EQ(choices[1].expert, 4);
  EXPECT_FLOAT_EQ(choices[1].weight, 1.5);
  EXPECT_TRUE(std::isnan(Routing{.chosen = 1}.choose(std::array<float, 3>{1, NAN, 2}, {}).at(0).weight));
}

}  // namespace
}  // namespace noria::testing
