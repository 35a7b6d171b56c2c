#include "noria/train.h"

#include "noria/engine.h"
#include "sample_models.h"

namespace noria::testing {
namespace {

class Training : public ::testing::TestWithParam<const char*> {
 protected:
  Training() {
    SampleModel::of(GetParam()).write(folder);
    for (const Token length : {5, 7}) {
      Example& example = examples.emplace_back();
      for (Token i = 0; i < length; ++i) example.tokens.push_back(i * length % 40);
      example.labels = example.tokens;
      example.labels[3] = Example::ignored;
    }
  }

  std::vector<double> losses(Trainer& trainer, size_t steps) const {
    std::vector<double> all(steps);
    for (double& loss : all) loss = trainer.step(examples, 0.003).loss;
    return all;
  }

  std::vector<float> logits_of(Trainer& trainer) const {
    const TemporaryFolder adapter;
    trainer.save_adapter(adapter.path());
    return Engine(folder.path(), {.device = "cpu", .adapter = adapter.path()}).logits(examples[0].tokens);
  }

  TemporaryFolder folder;
  std::vector<Example> examples;
  Options roomy{.threads = 3, .device = "cpu"};
  TrainOptions training{.rank = 4, .max_length = 8, .step_tokens = 16};
};

INSTANTIATE_TEST_SUITE_P(Cpu, Training,
                         ::testing::Values(R"({"intermediate_size": 4096})",
                                           R"({"model_type": "mixtral", "num_experts": 4})"),
                         [](const auto& info) { return info.index == 0 ? "Dense" : "Mixture"; });

TEST_P(Training, LearnsTheSameBitsAtTheLeastBudget) {
  Trainer trainer(folder.path(), roomy, training);
  Options least{.threads = 2, .device = "cpu"};
  least.memory = make_train_plan(folder.path(), least, training).minimum_memory_bytes;
  Trainer squeezed(folder.path(), least, training);
  EXPECT_LT(squeezed.plan().resident_bytes, trainer.plan().resident_bytes);

  const std::vector<double> expected = losses(trainer, 2);
  EXPECT_LT(expected.back(), expected.front());
  EXPECT_EQ(losses(squeezed, 2), expected);
  EXPECT_EQ(logits_of(squeezed), logits_of(trainer));
}

TEST_P(Training, GoesOnFromASavedState) {
  Trainer first(folder.path(), roomy, training);
  losses(first, 1);
  const TemporaryFolder state;
  first.save_state(state.path());
  Trainer second(folder.path(), roomy, training);
  second.load_state(state.path());
  EXPECT_EQ(second.steps(), 1);
  EXPECT_EQ(losses(second, 1), losses(first, 1));
  EXPECT_EQ(logits_of(second), logits_of(first));
}

}  // namespace
}  // namespace noria::testing
