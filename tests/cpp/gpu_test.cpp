// Whole models on a card, real or stand-in, against the CPU.

#include <thread>

#include "backend/shared_backend.h"
#include "gpu_model.h"

namespace noria::testing {
namespace {

using Gpu = GpuModel;

TEST_F(Gpu, EveryMixOfTiersGivesTheSameLogits) {
  const auto expected = Engine(folder.path(), {.device = "cpu"}).logits(tokens(16));
  Engine roomy(folder.path(), {.device = "cuda"});
  EXPECT_EQ(roomy.plan().bus_bytes_per_token, 0);
  const auto logits = roomy.logits(tokens(16));
  EXPECT_LT(relative_error(logits, expected), bf16_tolerance);

  for (const Options& options : {least(), three_tiers()}) {
    Engine engine(folder.path(), options);
    for (int pass = 0; pass < 3; ++pass) EXPECT_EQ(engine.logits(tokens(16)), logits);
  }
}

TEST_F(Gpu, MovesTheBytesThatItsPlanSays) {
  Engine engine(folder.path(), three_tiers());
  const Plan plan = engine.plan();
  ASSERT_GT(plan.vram_resident_bytes, 0);
  ASSERT_GT(plan.resident_bytes, 0);
  ASSERT_GT(plan.read_bytes_per_token, 0);
  engine.generate(request(9, 4));
  EXPECT_EQ(engine.stats().decode.bytes_copied, 3 * plan.bus_bytes_per_token);
  const auto read = static_cast<double>(engine.stats().decode.bytes_read);
  EXPECT_NEAR(read, static_cast<double>(3 * plan.read_bytes_per_token), static_cast<double>(plan.ring_bytes));
}

TEST_F(Gpu, DecodesWithItsKvInRam) {
  Engine engine(folder.path(), least());
  ASSERT_EQ(engine.plan().vram_kv_bytes, 0);
  expect_the_cpus_answer(engine, request(70, 2));
}

TEST_F(Gpu, ChecksATreeOfDraftsAndReusesAPrefix) {
  write_tiny_llama(folder, Format::of<Bf16>(), 2);
  Engine engine(folder.path(),
                {.device = "cuda", .draft = "model", .draft_model = folder.path(), .draft_rows = 7});
  expect_the_cpus_answer(engine, request(59, 14));
  EXPECT_GT(engine.stats().decode.accepted, 3);
  expect_the_cpus_answer(engine, request(63, 3));
  EXPECT_EQ(engine.stats().reused_tokens, 59);
}

TEST_F(Gpu, DraftsForItself) {
  write_tiny_llama(folder, Format::of<Bf16>(), 20, 3008);
  Options options = least();
  options.memory += 17 * MiB;
  options.draft = "self";
  options.draft_rows = 2;
  Engine engine(folder.path(), options);
  expect_the_cpus_answer(engine, request(2, 4));
  EXPECT_GT(engine.stats().decode.accepted, 0);
}

TEST_F(Gpu, AnInterruptedPassCanBeRunAgain) {
  Engine engine(folder.path(), three_tiers());
  engine.on_progress([](const Progress& progress) {
    if (!progress.ended && progress.share > 0.2) throw Error("interrupted");
    std::this_thread::sleep_for(std::chrono::milliseconds(60));
  });
  EXPECT_EQ(error_of([&] { engine.logits(tokens(16)); }), "interrupted");
  engine.on_progress({});
  EXPECT_EQ(engine.logits(tokens(16)), Engine(folder.path(), three_tiers()).logits(tokens(16)));
}

TEST_F(Gpu, TooSmallABudgetIsRefusedWithTheLeast) {
  Options options = least();
  const std::string needed = concat("will do is ", options.vram / MiB, "M");
  options.vram -= 1;
  EXPECT_TRUE(mentions(error_of([&] { Engine engine(folder.path(), options); }), needed));
}

TEST(SharedProducts, GoToTheCpuOnlyWhileThatIsFaster) {
  const Format format = Format::of<Bf16>();
  EXPECT_EQ(rows_faster_on_cpu(12e9, 40e9, 400e9, format), 16);
  EXPECT_EQ(rows_faster_on_cpu(12e9, 40e9, 10e9, format), 0);
  EXPECT_EQ(rows_faster_on_cpu(50e9, 40e9, 400e9, format), 0);
  EXPECT_EQ(rows_faster_on_cpu(3e9, 80e9, 8000e9, format), most_shared_rows);
}

}  // namespace
}  // namespace noria::testing
