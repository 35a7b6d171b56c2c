#include <cmath>

#include "support.h"

namespace noria::testing {
namespace {

template <class Stored>
float value_of(uint32_t bits) {
  const auto half = static_cast<uint16_t>(bits);
  return Stored::decode(reinterpret_cast<const std::byte*>(&half));
}

TEST(Formats, F16FollowsTheStandard) {
  for (uint32_t bits = 0; bits < 0x7c00; ++bits) {
    const auto exponent = static_cast<int>(bits >> 10);
    const auto fraction = static_cast<float>(bits & 0x3ff);
    const float expected =
        exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    ASSERT_EQ(value_of<F16>(bits), expected);
    ASSERT_EQ(value_of<F16>(bits | 0x8000), -expected);
  }
  EXPECT_EQ(value_of<F16>(0x7c00), INFINITY);
  EXPECT_TRUE(std::isnan(value_of<F16>(0x7e00)));
}

TEST(Formats, Fp8FollowsTheStandard) {
  for (uint32_t bits = 0; bits < 0x7f; ++bits) {
    const auto fraction = static_cast<float>(bits & 7);
    const float expected =
        bits < 8 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, static_cast<int>(bits >> 3) - 10);
    ASSERT_EQ(value_of<Fp8>(bits) * Fp8::unit, expected);
    ASSERT_EQ(value_of<Fp8>(bits | 0x80) * Fp8::unit, -expected);
  }
  EXPECT_TRUE(std::isnan(value_of<Fp8>(0x7f)) && std::isnan(value_of<Fp8>(0xff)));
}

template <class Stored>
void expect_rounding_to_nearest_even(uint32_t infinity) {
  for (uint32_t bits = 0; bits + 1 < infinity; ++bits) {
    const float low = value_of<Stored>(bits);
    const float middle = low + (value_of<Stored>(bits + 1) - low) / 2;
    ASSERT_EQ(Stored::encode(-low), bits | 0x8000);
    ASSERT_EQ(Stored::encode(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(Stored::encode(middle), bits + bits % 2);
    ASSERT_EQ(Stored::encode(std::nextafter(middle, INFINITY)), bits + 1);
  }
  EXPECT_EQ(Stored::encode(std::numeric_limits<float>::max()), infinity);
  EXPECT_TRUE(std::isnan(value_of<Stored>(Stored::encode(NAN))));
}

TEST(Formats, EncodersRoundToNearestEven) {
  expect_rounding_to_nearest_even<F16>(0x7c00);
  expect_rounding_to_nearest_even<Bf16>(0x7f80);
}

}  // namespace
}  // namespace noria::testing
