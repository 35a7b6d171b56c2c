#include "noria/engine.h"

#include <cmath>
#include <numeric>

#include "base/sizes.h"
#include "engine/sampler.h"
#include "support.h"

namespace noria::testing {
namespace {

class EngineTest : public ::testing::Test {
 protected:
  EngineTest() { write_tiny_llama(folder); }

  static Request request(size_t length, size_t max_tokens) {
    Request made;
    made.prompt.resize(length);
    std::iota(made.prompt.begin(), made.prompt.end(), static_cast<Token>(length));
    made.max_tokens = max_tokens;
    made.sampling.temperature = 1;
    made.sampling.seed = length;
    return made;
  }

  Options least_memory() const {
    return {.memory = make_plan(folder.path(), on_cpu).minimum_memory_bytes, .device = "cpu"};
  }

  TemporaryFolder folder;
  Options on_cpu{.device = "cpu"};
};

TEST_F(EngineTest, RequestsThatSharePassesGiveTheirOwnAnswers) {
  Engine alone(folder.path(), on_cpu);
  Engine shared(folder.path(), least_memory());
  std::vector<Engine::RequestId> ids;
  for (size_t i = 1; i <= 24; ++i) ids.push_back(shared.submit(request(3 * i, 4)));
  shared.cancel(ids[5]);
  for (int pass = 0; pass < 200; ++pass) shared.step();
  for (size_t i = 1; i <= ids.size(); ++i) {
    if (i == 6) continue;
    const Answer answer = shared.take(ids[i - 1]);
    EXPECT_EQ(answer.finish, Finish::max_tokens);
    EXPECT_EQ(answer.tokens, alone.generate(request(3 * i, 4)).tokens);
  }
  EXPECT_TRUE(mentions(error_of([&] { shared.take(ids[5]); }), "cancelled"));
}

TEST_F(EngineTest, RequestsThatOutgrowTheBudgetWaitAndGiveTheSameAnswers) {
  Engine alone(folder.path(), on_cpu);
  Options tight = least_memory();
  tight.memory += MiB;
  Engine shared(folder.path(), tight);
  std::vector<Engine::RequestId> ids;
  for (size_t i = 1; i <= 12; ++i) ids.push_back(shared.submit(request(i, 500)));
  for (int pass = 0; pass < 6000; ++pass) shared.step();
  for (size_t i = 1; i <= ids.size(); i += 5) {
    EXPECT_EQ(shared.take(ids[i - 1]).tokens, alone.generate(request(i, 500)).tokens);
  }
  EXPECT_GT(shared.stats().prefill.rows, 500);  // Some were computed again.
  EXPECT_LT(shared.stats().decode.passes, 3000);
}

TEST_F(EngineTest, AnInterruptedPassCanBeRunAgain) {
  Engine engine(folder.path(), on_cpu);
  const auto id = engine.submit(request(40, 1));
  engine.on_progress([](const Progress& progress) {
    if (!progress.ended) throw Error("interrupted");
  });
  EXPECT_EQ(error_of([&] { engine.step(); }), "interrupted");
  engine.on_progress({});
  engine.step();
  EXPECT_EQ(engine.take(id).tokens, Engine(folder.path(), on_cpu).generate(request(40, 1)).tokens);
}

TEST_F(EngineTest, StopsAtTheEndOfTheContext) {
  Engine engine(folder.path(), {.context = 20, .device = "cpu"});
  const Answer answer = engine.generate(request(15, 100));
  EXPECT_EQ(answer.finish, Finish::context);
  EXPECT_EQ(answer.tokens.size(), 5);
  EXPECT_EQ(engine.logits(request(20, 0).prompt).size(), 20 * tiny_vocabulary);
  EXPECT_TRUE(mentions(error_of([&] { engine.generate(request(20, 1)); }), "context of 20"));
}

TEST_F(EngineTest, NoticesWeightsThatChangeWhileInUse) {
  Engine engine(folder.path(), on_cpu);
  engine.generate(request(3, 1));
  write_tiny_llama(folder, Format::of<F32>());
  EXPECT_TRUE(mentions(error_of([&] { engine.generate(request(3, 1)); }), "model.safetensors changed"));
}

std::vector<double> frequencies(Sampler sampler, const std::vector<double>& probabilities) {
  constexpr size_t draws = 20000;
  std::vector<double> shares(probabilities.size());
  for (size_t draw = 0; draw < draws; ++draw) {
    std::vector<float> logits;
    logits.reserve(probabilities.size());
    for (const double probability : probabilities)
      logits.push_back(static_cast<float>(std::log(probability)));
    sampler.seed = draw / 50;
    shares[sampler.pick(logits, std::vector<Token>(draw % 50))] += 1.0 / draws;
  }
  return shares;
}

TEST(Sampler, DrawsFromTheFilteredDistribution) {
  const std::vector<double> model{0.1, 0.4, 0.05, 0.25, 0.2};
  const std::vector<std::pair<Sampler, std::vector<double>>> cases{
      {{.temperature = 0}, {0, 1, 0, 0, 0}},
      {{.temperature = 1}, model},
      {{.temperature = 0.5}, {0.01, 0.16, 0.0025, 0.0625, 0.04}},
      {{.temperature = 1, .top_k = 2}, {0, 0.4, 0, 0.25, 0}},
      {{.temperature = 1, .top_p = 0.7F}, {0, 0.4, 0, 0.25, 0.2}},
      {{.temperature = 1, .top_k = 3, .top_p = 0.7F}, {0, 0.4, 0, 0.25, 0}},
      {{.temperature = 1, .min_p = 0.2F}, {0.1, 0.4, 0, 0.25, 0.2}},
  };
  for (const auto& [sampler, weights] : cases) {
    const auto shares = frequencies(sampler, model);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (size_t token = 0; token < model.size(); ++token) {
      EXPECT_NEAR(shares[token], weights[token] / total, weights[token] == 0 ? 0 : 0.012);
    }
  }
}

}  // namespace
}  // namespace noria::testing
