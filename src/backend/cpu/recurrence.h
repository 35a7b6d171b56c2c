#pragma once

#include <cmath>

#include "backend/cpu/kernels.h"
#include "backend/cpu/vector.h"

// The gated delta rule. It always steps by one token, so the length of a run changes no bit.
namespace noria::cpu::NORIA_ISA {

class Recurrence {
 public:
  Recurrence(const RecurrentPart& part, Scratch& scratch)
      : part_(part),
        shape_(*part.shape),
        before_(reinterpret_cast<const float*>(part.run->pages[2 * part.key_head].get())),
        after_(reinterpret_cast<float*>(part.run->pages[2 * part.key_head + 1].get())),
        query_(scratch.channels.data()),
        key_(query_ + shape_.key_size) {}

  void run() {
    const std::array<size_t, 4> edges{0, shape_.key_size, 2 * shape_.key_size, shape_.channels()};
    for (size_t row = 0; row < part_.run->rows; ++row) {
      for (size_t i = 0; i < 3; ++i) convolve(row, edges[i], edges[i + 1] - edges[i]);
      normalise(query_, 1 / std::sqrt(static_cast<float>(shape_.key_size)));
      normalise(key_, 1);
      for (size_t member = 0; member < shape_.group(); ++member) step(row, member);
    }
    for (size_t time = 0; time + 1 < shape_.kernel; ++time) {
      float* kept = after_ + shape_.state_floats() + time * shape_.channels();
      for (size_t i = 0; i < 3; ++i)
        std::copy_n(input_at(part_.run->rows + time, edges[i]), edges[i + 1] - edges[i], kept + edges[i]);
    }
  }

 private:
  // Time counts through the remembered inputs and on through the run's.
  const float* input_at(size_t time, size_t channel) const {
    if (time + 1 < shape_.kernel) return before_ + shape_.state_floats() + time * shape_.channels() + channel;
    return part_.input->channels.row(part_.run->first_row + time + 1 - shape_.kernel) +
           shape_.column(part_.key_head, channel);
  }

  void convolve(size_t row, size_t channel, size_t count) const {
    const Matrix weights =
        part_.input->convolution.column_range(shape_.column(part_.key_head, channel), count);
    for (size_t i = 0; i < count; i += lanes) {
      Floats sum{};
      for (size_t tap = 0; tap < shape_.kernel; ++tap) {
        sum = Simd::fma(load_until(input_at(row + tap, channel), i, count),
                        load_until(weights.row(tap), i, count), sum);
      }
      store_until(query_ + channel, i, count, silu(sum));
    }
  }

  void normalise(float* values, float length) const {
    Floats squares{};
    for (size_t i = 0; i < shape_.key_size; i += lanes) {
      const Floats some = load_until(values, i, shape_.key_size);
      squares = Simd::fma(some, some, squares);
    }
    const float factor = length / std::sqrt(sum_lanes(squares) + 1e-6F);
    for (size_t i = 0; i < shape_.key_size; ++i) values[i] *= factor;
  }

  void step(size_t row, size_t member) const {
    constexpr size_t vectors = 4;
    const RecurrentInput& input = *part_.input;
    const size_t size = shape_.value_size;
    const size_t head = part_.key_head * shape_.group() + member;
    const size_t pass_row = part_.run->first_row + row;
    const float decay = std::exp(input.rates.address[head] * softplus(input.steps.row(pass_row)[head]));
    const float strength = 1 / (1 + std::exp(-input.strengths.row(pass_row)[head]));
    const float* old_state = (row == 0 ? before_ : after_) + member * shape_.key_size * size;
    float* state = after_ + member * shape_.key_size * size;
    const float* value = key_ + shape_.key_size + member * size;

    for (size_t first = 0; first < size; first += vectors * lanes) {
      Floats change[vectors] = {};
      for (size_t i = 0; i < shape_.key_size; ++i) {
        unroll<vectors>([&](auto v) NORIA_INLINE {
          change[v] =
              Simd::fma(load_until(old_state + i * size, first + v * lanes, size), splat(key_[i]), change[v]);
        });
      }
      unroll<vectors>([&](auto v) NORIA_INLINE {
        change[v] = (load_until(value, first + v * lanes, size) - change[v] * decay) * strength;
      });
      Floats read[vectors] = {};
      for (size_t i = 0; i < shape_.key_size; ++i) {
        unroll<vectors>([&](auto v) NORIA_INLINE {
          const Floats kept = load_until(old_state + i * size, first + v * lanes, size) * decay;
          const Floats updated = Simd::fma(change[v], splat(key_[i]), kept);
          store_until(state + i * size, first + v * lanes, size, updated);
          read[v] = Simd::fma(updated, splat(query_[i]), read[v]);
        });
      }
      unroll<vectors>([&](auto v) NORIA_INLINE {
        store_until(part_.output.row(pass_row) + head * size, first + v * lanes, size, read[v]);
      });
    }
  }

  static float softplus(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

  const RecurrentPart& part_;
  const RecurrentShape shape_;
  const float* before_;
  float* after_;
  float* query_;  // After the convolution: the query, the key, then the values.
  float* key_;
};

inline void recur(const RecurrentPart& part, Scratch& scratch) { Recurrence(part, scratch).run(); }

}  // namespace noria::cpu::NORIA_ISA
