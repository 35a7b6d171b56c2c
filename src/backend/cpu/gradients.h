#pragma once

#include "backend/cpu/float_product.h"
#include "backend/gradient_formulas.h"

namespace noria::cpu::NORIA_ISA {

// A thread takes a whole row, a vector at a time.
struct VectorTeam {
  using Value = Floats;
  static constexpr size_t width = lanes;

  static constexpr size_t first() { return 0; }
  static constexpr size_t stride() { return lanes; }

  static Floats load(const float* row, size_t column, size_t end, float padding = 0) {
    if (column + lanes <= end) return NORIA_ISA::load(row + column);
    return lane_numbers() < static_cast<float>(end - column) ? load_until(row, column, end) : splat(padding);
  }
  static void store(float* row, size_t column, size_t end, Floats value) {
    store_until(row, column, end, value);
  }

  static void meet() {}
  static float sum(Floats value) { return sum_lanes(value); }
  static float largest(Floats value) { return max_lanes(value); }
  static Floats splat(float value) { return NORIA_ISA::splat(value); }
  static Floats exp(Floats x) { return NORIA_ISA::exp(x); }
  static Floats erf(Floats x) {
    return numbers([&](size_t lane) { return std::erf(x[lane]); });
  }

  template <class Number>
  static Floats numbers(const Number& number) {
    Floats value{};
    for (size_t lane = 0; lane < lanes; ++lane) value[lane] = static_cast<float>(number(lane));
    return value;
  }
};

template <class Step>
[[gnu::flatten, gnu::noinline]] void run_rows(const Step step, size_t first_row, size_t end_row) {
  for (size_t row = first_row; row < end_row; ++row) {
    for (size_t head = 0; head < step.extent().count; ++head)
      GradientFormulas<VectorTeam>::run(step, row, head);
  }
}

inline void step_back(const RowStep& step, size_t first_row, size_t end_row) {
  std::visit([&](const auto& own) { run_rows(own, first_row, end_row); }, step);
}

[[gnu::flatten, gnu::noinline]] inline void softmax_back(const SoftmaxBack step) {
  for (size_t column = 0; column < step.scores.columns; column += lanes)
    GradientFormulas<VectorTeam>::run(step, column);
}

inline void attend_back(const AttentionBack& work, size_t first_row, size_t length, size_t kv_head,
                        float* room, Scratch& scratch) {
  noria::attend_back(work, first_row, length, kv_head, room, AttentionBack::thread_queries,
                     [&]<class Step>(const Step& step) {
                       if constexpr (std::is_same_v<Step, SoftmaxBack>) {
                         softmax_back(step);
                       } else {
                         multiply_floats(step, scratch);
                       }
                     });
}

}  // namespace noria::cpu::NORIA_ISA
