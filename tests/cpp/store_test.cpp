#include "memory/store.h"

#include "backends.h"
#include "base/fail.h"

namespace noria::testing {
namespace {

// Weights of two planes each, at odd offsets in two files. Each byte follows from its offset.
class Store : public ::testing::Test {
 protected:
  static constexpr size_t count = 12;
  static constexpr size_t rows = 2000;
  static constexpr size_t columns = 25;

  static std::byte byte_at(size_t offset) { return static_cast<std::byte>(offset % 251); }

  std::vector<Weight> write_weights() {
    std::string bytes(count * rows * columns * 2 + 1, '\0');
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(byte_at(i));
    const auto values = std::make_shared<File>(folder.write("values", bytes));
    const auto scales = std::make_shared<File>(folder.write("scales", bytes));
    std::vector<Weight> list;
    for (size_t i = 0; i < count; ++i) {
      list.push_back(
          {Format::of<Bf16>(),
           Layout::output_major,
           rows,
           columns,
           {{values, 1 + i * rows * columns * 2, {columns * 2}}, {scales, 3 + i * 1000, {12, 128}}}});
    }
    return list;
  }

  // Uses the weights in the given order, checks their bytes and returns how many were read.
  size_t pass(const std::vector<size_t>& order, Homes::Claim claim = Homes::Claim::free_homes_only) {
    const size_t before = store.read_totals().bytes;
    TileQueue& queue = routed ? store.experts() : store.dense();
    store.begin_pass();
    for (const size_t weight : order) queue.hold(weight, claim);
    for (const size_t weight : order) queue.announce(weight, claim);
    for (const size_t weight : order) {
      for (const Tiling::Entry& entry : queue.tiling().tiles_of(weight)) {
        const Tile tile = queue.lease(entry);
        for (size_t plane = 0; plane < 2; ++plane) {
          const Extent& whole = weights[weight].extents[plane];
          const size_t start = whole.offset + whole.pitch.offset_of(tile.first_row);
          size_t wrong = 0;
          for (size_t i = 0; i < tile.view.plane_bytes(plane); ++i)
            wrong += tile.view.planes[plane].start[i] != byte_at(start + i) ? 1 : 0;
          EXPECT_EQ(wrong, 0);
        }
      }
    }
    store.cancel();
    return store.read_totals().bytes - before;
  }

  void place(Placement placement) { store.place({placement, placement}); }

  TemporaryFolder folder;
  std::vector<Weight> weights = write_weights();
  Both<Tiling> tilings{Tiling(weights), Tiling(weights, Tiling::cpu_tile_bytes, true)};
  const Tiling& tiling = tilings.dense;
  bool routed = false;
  Heartbeat heartbeat;
  std::unique_ptr<Backend> backend = cpu::make_backend(cpu::choose_kernels(), 1, heartbeat);
  WeightStore store{tilings, *backend, heartbeat};
  std::vector<size_t> forwards{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  size_t total = tiling.tiers({}).disk;
  size_t ring = 3 * tiling.largest_room();
};

TEST_F(Store, RereadsOnlyWhatIsNotResident) {
  const size_t half = round_down(tiling.total_room() / 2, File::block);
  place({half, ring});
  EXPECT_EQ(pass(forwards), total);
  EXPECT_EQ(pass(forwards), tiling.tiers({half}).disk);
  EXPECT_EQ(pass({forwards.rbegin(), forwards.rend()}), tiling.tiers({half}).disk);

  place({half / 2, ring});
  EXPECT_EQ(pass(forwards), tiling.tiers({half / 2}).disk);
  place({tiling.total_room(), 0});
  EXPECT_EQ(pass(forwards), tiling.tiers({half / 2}).disk);
  EXPECT_EQ(pass(forwards), 0);
}

TEST_F(Store, ServesAnyOrderInAnyPlacement) {
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    place({round_down(random() % tiling.total_room(), File::block), ring + random() % 50 * File::block});
    routed = random() % 2 == 0;
    std::vector<size_t> order(1 + random() % 9);
    for (size_t& weight : order) weight = random() % count;
    EXPECT_LE(pass(order, Homes::Claim::evict), order.size() * weights[0].bytes() + order.size() * 24);
  }
}

TEST_F(Store, ReportsAFailedReadAndRecovers) {
  place({0, ring});
  std::filesystem::resize_file(folder.path() / "values", 500'000);
  EXPECT_TRUE(mentions(error_of([&] { pass(forwards); }), "values changed while it was in use"));
  store.cancel();
  EXPECT_EQ(pass({0}), weights[0].bytes());
}

// It has room for four weights.
class ExpertCache : public Store {
 protected:
  ExpertCache() {
    routed = true;
    place({4 * tiling.largest_room(), ring});
  }

  size_t misses(const std::vector<size_t>& order, Homes::Claim claim = Homes::Claim::evict) {
    return pass(order, claim) / weights[0].bytes();
  }
};

TEST_F(ExpertCache, DropsTheLeastRecentlyUsed) {
  EXPECT_EQ(misses({0, 1, 2, 3}), 4);
  EXPECT_EQ(misses({4, 0}), 1);
  EXPECT_EQ(misses({0, 2, 3, 4}), 0);
  EXPECT_EQ(misses({1}), 1);
}

TEST_F(ExpertCache, SurvivesASweep) {
  misses({7, 9});
  EXPECT_EQ(misses(forwards, Homes::Claim::free_homes_only), count - 2);
  EXPECT_EQ(misses({0, 1, 7, 9}), 0);
}

TEST_F(ExpertCache, KeepsPartOfAPassThatItCannotHold) {
  misses({0, 1, 2, 3, 4, 5});
  EXPECT_EQ(misses({0, 1, 2, 3, 4, 5}), 2);
}

TEST_F(ExpertCache, ReadsARightGuessOnce) {
  store.experts().guess(5);
  misses({5});
  EXPECT_EQ(store.read_totals().bytes, weights[0].bytes());
  EXPECT_EQ(store.totals().experts.missed_bytes, weights[0].bytes());
}

TEST(Tiling, SpreadsAnyResidentShareEvenly) {
  const Weight layer{Format::of<Bf16>(), Layout::output_major, 14336, 4096, {{nullptr, 0, {8192}}}};
  const Tiling tiling(std::vector<Weight>(64, layer));
  for (const size_t percent : {10, 37, 50, 90}) {
    constexpr size_t window = 50;
    for (size_t start = 0; start + window <= tiling.tiles().size(); ++start) {
      const auto tiles = tiling.tiles().subspan(start, window);
      const auto resident = std::count_if(tiles.begin(), tiles.end(), [&](const Tiling::Entry& tile) {
        return Tiling::is_resident(tile, tiling.total_room() * percent / 100);
      });
      ASSERT_NEAR(static_cast<double>(resident), static_cast<double>(percent) / 100 * window, 3);
    }
  }
}

}  // namespace
}  // namespace noria::testing
