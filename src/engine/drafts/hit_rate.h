#pragma once

#include <algorithm>

namespace noria {

// How often something has come true lately, starting from a guess.
class HitRate {
 public:
  explicit constexpr HitRate(float guess = 0) : value_(guess) {}

  float value() const { return value_; }

  void observe(bool hit) {
    weight_ = std::min(weight_ + 1, memory);
    value_ += ((hit ? 1.0F : 0.0F) - value_) / weight_;
  }

 private:
  static constexpr float memory = 100;

  float value_;
  float weight_ = 8;
};

}  // namespace noria
