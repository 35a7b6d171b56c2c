#pragma once

// Every operation and format, on every back end, against plain formulas in double precision.

#include <cmath>
#include <numeric>

#include "backends.h"

namespace noria::testing {

class Conformance : public ::testing::TestWithParam<Candidate> {};

template <class Expected>
void expect_close(const std::vector<float>& actual, double tolerance, const Expected& expected) {
  for (size_t i = 0; i < actual.size(); ++i) ASSERT_NEAR(actual[i], expected(i), tolerance) << "at " << i;
}

inline std::vector<float> rounded(Format format, const std::vector<float>& values) {
  return decode(format, encode(format, values));
}

}  // namespace noria::testing
