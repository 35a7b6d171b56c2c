#pragma once

#include <cmath>
#include <numeric>

#include "backend/cuda/cuda.h"
#include "base/fail.h"
#include "noria/engine.h"
#include "support.h"

namespace noria::testing {

// Four times the unit roundoff.
constexpr double bf16_tolerance = 4.0 / 256;

inline double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual.at(i) - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

// A model of 13 MB, which small budgets spread over the card, RAM and the disk.
class GpuModel : public ::testing::Test {
 protected:
  void SetUp() override {
    const cuda::Search search = cuda::find_card(0);
    if (!search.card) GTEST_SKIP() << search.problem;
    write_tiny_llama(folder, Format::of<Bf16>(), 12, 3000);
  }

  static std::vector<Token> tokens(size_t count) {
    std::vector<Token> list(count);
    std::iota(list.begin(), list.end(), 7);
    return list;
  }

  static Request request(size_t length, size_t max_tokens) {
    Request made;
    made.prompt = tokens(length);
    made.max_tokens = max_tokens;
    return made;
  }

  // Its choices may differ from the CPU's only where rounding decides.
  void expect_the_cpus_answer(Engine& engine, const Request& asked) const {
    std::vector<Token> all = asked.prompt;
    const Answer answer = engine.generate(asked);
    all.insert(all.end(), answer.tokens.begin(), answer.tokens.end());
    const auto logits = Engine(folder.path(), {.device = "cpu"}).logits(all);
    for (size_t i = asked.prompt.size(); i < all.size(); ++i) {
      const auto row = std::span(logits).subspan((i - 1) * tiny_vocabulary, tiny_vocabulary);
      EXPECT_GT(row[all[i]], *std::max_element(row.begin(), row.end()) - 0.05) << "at " << i;
    }
  }

  Options least() const {
    const Plan plan = make_plan(folder.path(), {.device = "cuda"});
    return {.memory = plan.minimum_memory_bytes, .device = "cuda", .vram = plan.minimum_vram_bytes};
  }

  Options three_tiers() const {
    Options options = least();
    options.memory += 6 * MiB;
    options.vram += 9 * MiB;
    return options;
  }

  TemporaryFolder folder;
};

}  // namespace noria::testing
