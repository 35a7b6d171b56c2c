// What only the stand-in can show: limits, failures, and how the card is used.

#include "stand_in.h"

#include "gpu_model.h"

namespace noria::testing {
namespace {

using stand_in::counters;
using stand_in::settings;

class StandIn : public GpuModel {
 protected:
  StandIn() { counters() = {}; }

  void TearDown() override {
    settings() = {};
    EXPECT_EQ(counters().allocated_bytes, 0);
    EXPECT_EQ(counters().pinned_bytes, 0);
  }
};

TEST_F(StandIn, TheBudgetHoldsAsPassesAndContextsGrow) {
  for (const size_t extra : {0, 5, 12, 21}) {
    Options options = least();
    options.memory += 30 * MiB;
    options.vram += extra * MiB;
    counters().peak_allocated_bytes = 0;
    Engine engine(folder.path(), options);
    for (const size_t length : {9, 130, 9}) engine.generate(request(length, 1));
    const size_t peak = counters().peak_allocated_bytes + cuda::context_bytes(16);
    EXPECT_LE(peak, options.vram);
    EXPECT_GT(peak, options.vram - 14 * MiB);
  }
}

TEST_F(StandIn, CopiesOverlapKernelsAndNothingStallsTheCard) {
  Engine engine(folder.path(), three_tiers());
  const auto id = engine.submit(request(9, 4));
  engine.step();
  engine.step();
  const stand_in::Counters before = counters();
  engine.step();
  EXPECT_EQ(counters().device_wide_waits, before.device_wide_waits);
  EXPECT_GT(counters().overlapping_kernels, before.overlapping_kernels + 50);
  EXPECT_LT(counters().unpinned_upload_bytes, before.unpinned_upload_bytes + 16 * KiB);
  engine.cancel(id);
}

TEST_F(StandIn, RunsWithWhateverTheSystemPins) {
  const auto expected = Engine(folder.path(), three_tiers()).logits(tokens(16));
  const size_t ring = make_plan(folder.path(), three_tiers()).ring_bytes;
  for (const size_t allowed : {size_t{0}, ring, ring + MiB}) {
    settings().pinnable_bytes = allowed;
    Engine engine(folder.path(), three_tiers());
    for (int pass = 0; pass < 2; ++pass) EXPECT_EQ(engine.logits(tokens(16)), expected);
    EXPECT_GE(counters().pinned_bytes, std::min(allowed, ring));
  }
}

TEST_F(StandIn, GoesOnWhenAnotherProgramTakesTheCardsMemory) {
  const auto expected = Engine(folder.path(), {.device = "cuda"}).logits(tokens(16));
  Engine engine(folder.path(), {.device = "cuda"});
  settings().memory_bytes = counters().allocated_bytes + 9 * MiB;
  for (int pass = 0; pass < 2; ++pass) EXPECT_EQ(engine.logits(tokens(16)), expected);
  EXPECT_GT(engine.stats().prefill.bytes_copied, engine.plan().weight_bytes);
}

TEST_F(StandIn, AFailureOfAnyCallIsReported) {
  write_tiny_llama(folder, Format::of<Bf16>(), 1, 30);
  const Options options = least();
  size_t calls = 0;
  for (;; ++calls) {
    settings().working_calls = calls;
    const std::string error = error_of([&] { Engine(folder.path(), options).logits(tokens(9)); });
    if (error == "(no error)") break;
    ASSERT_TRUE(mentions(error, " failed to "));
  }
  EXPECT_GT(calls, 50);
  EXPECT_EQ(settings().working_calls, 0);
}

TEST_F(StandIn, ACardThatCannotServeIsNamed) {
  settings().capability = 61;
  EXPECT_TRUE(mentions(make_plan(folder.path()).notice,
                       "Stand-in card cannot be used: it has compute capability 6.1"));
  EXPECT_TRUE(mentions(error_of([&] { make_plan(folder.path(), {.device = "cuda"}); }), "6.1"));
  settings().capability = 86;
  settings().memory_bytes = 300 * MiB;
  const Plan plan = make_plan(folder.path());
  EXPECT_EQ(plan.device, "cpu");
  EXPECT_TRUE(mentions(plan.notice, "too small"));
  EXPECT_TRUE(
      mentions(error_of([&] { make_plan(folder.path(), {.device = "cuda:1"}); }), "no card number 1"));
}

}  // namespace
}  // namespace noria::testing
