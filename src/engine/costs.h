#pragma once

#include <array>

#include "backend/cpu/kernels.h"
#include "engine/blueprint.h"
#include "noria/engine.h"

namespace noria {

// What a pass moves and computes.
struct Work {
  double host_bytes = 0;     // Whatever the rows, from RAM or through it.
  double disk_bytes = 0;     // Of those.
  double spilled_bytes = 0;  // Of those.
  double device_bytes = 0;
  double expert_bytes = 0;  // Of which each row uses a share.
  double expert_share = 0;
  double row_operations = 0;
  Operand operand{};  // The kind that most products take.
  bool on_card = false;

  // For sequences with `context` tokens in all.
  static Work of(const Blueprint& blueprint, const Both<Placement>& placement, size_t sequences,
                 size_t context);

  double expert_bytes_for(size_t rows) const;
};

// How far measured times lie from a formula's, for each number of rows.
class Correction {
 public:
  double at(size_t rows) const;
  void observe(size_t rows, double ratio);

 private:
  static constexpr std::array<size_t, 16> sizes{1, 2, 3, 4, 5, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256};

  // A size that was slow once, by chance, would never be tried again.
  static constexpr size_t lifetime = 256;

  double interpolate(size_t rows) const;

  std::array<double, sizes.size()> logarithms_{};
  std::array<size_t, sizes.size()> known_until_{};
  double drift_ = 0;  // The machine's speed wanders for all sizes alike.
  size_t observations_ = 0;
};

// Predicts the time of passes. On the CPU it learns from them. With a card it keeps to nominal speeds, since
// there the rows of a pass change its rounding, and a run must repeat.
class Costs {
 public:
  explicit Costs(const Plan& plan);

  bool learns() const { return learns_; }

  // With all of its weights in memory.
  double compute_seconds(const Work& work, size_t rows) const;
  double read_seconds(double bytes) const { return bytes / disk_bytes_per_s_; }

  // For a drafter, which reads no weights.
  double step_seconds(const Work& work, size_t rows) const {
    return compute_seconds(work, rows) + read_seconds(work.spilled_bytes);
  }

  // For the model itself. `extra_seconds` of computing overlap its reads too.
  double pass_seconds(const Work& work, size_t rows, double extra_seconds = 0) const;

  // The rows that a pass can take before arithmetic sets its time.
  size_t free_rows(const Work& work) const;

  // A pass is plain if all of its rows made logits and it did nothing else.
  void observe(const Work& work, const PassStats& pass, bool is_plain);

 private:
  double overlapped_seconds(const Work& work, size_t rows, double extra_seconds) const;

  const cpu::Kernels& kernels_ = cpu::choose_kernels();
  bool learns_;
  size_t cpu_rows_;
  double disk_bytes_per_s_;
  double memory_bytes_per_s_;
  double operations_per_s_;
  double expert_miss_rate_;
  size_t disk_readings_ = 0;
  size_t memory_readings_ = 0;
  Correction correction_;
  Correction overlap_;  // Arithmetic slows reads, even where it takes less time than they do.
};

}  // namespace noria
