#include "engine/costs.h"

#include <algorithm>
#include <cmath>

namespace noria {
namespace {

// A modest machine's. The CPU's are for each thread, and are replaced by measurements.
constexpr double usual_disk_bytes_per_s = 3e9;
constexpr double usual_memory_bytes_per_s = 12e9;
constexpr double most_memory_bytes_per_s = 60e9;
constexpr double usual_operations_per_s = 40e9;
constexpr double bus_bytes_per_s = 12e9;
constexpr double card_bytes_per_s = 300e9;
constexpr double card_operations_per_s = 10e12;

// Up to this many rows, memory sets the pace of a product.
constexpr size_t memory_bound_rows = 4;

double real(size_t count) { return static_cast<double>(count); }

// A mean that gives the first readings more weight, and then follows the machine slowly.
void blend(double& mean, size_t& readings, double reading) {
  mean += (reading - mean) * std::max(0.2, 2 / real(++readings + 1));
}

}  // namespace

Work Work::of(const Blueprint& blueprint, const Both<Placement>& placement, size_t sequences,
              size_t context) {
  const Tiling::Tiers dense = blueprint.tilings.dense.tiers(placement.dense);
  const size_t length = context / std::max<size_t>(sequences, 1);
  double kv_bytes = 0;
  double attention_operations = 0;
  for (const KvShape& layer : blueprint.budget.needs().kv_layers) {
    const auto* shape = std::get_if<AttentionShape>(&layer);
    if (shape == nullptr) continue;
    const size_t seen = length - shape->first_visible(length) + AttentionShape::page_slots;
    kv_bytes += real(sequences * seen * shape->page_bytes() / AttentionShape::page_slots);
    // Attention runs at about half the speed of a product.
    attention_operations += real(4 * seen * shape->heads * (shape->head_size + shape->value_size()));
  }
  const bool on_card = blueprint.device.gpu.has_value();
  const double spilled = std::max(0.0, kv_bytes - real(blueprint.budget.page_room()));
  return {.host_bytes = real(dense.resident + dense.disk) + (on_card ? spilled : kv_bytes),
          .disk_bytes = real(dense.disk) + spilled,
          .spilled_bytes = spilled,
          .device_bytes = real(dense.device) + (on_card ? kv_bytes : 0),
          .expert_bytes = real(blueprint.plan.expert_bytes - blueprint.plan.vram_expert_bytes),
          .expert_share = blueprint.plan.expert_share,
          .row_operations = real(blueprint.plan.operations_per_token) + attention_operations,
          .operand = {.format = blueprint.model.main_format()},
          .on_card = on_card};
}

double Work::expert_bytes_for(size_t rows) const {
  return expert_bytes > 0 ? expert_bytes * (1 - std::pow(1 - expert_share, real(rows))) : 0;
}

double Correction::interpolate(size_t rows) const {
  const auto is_known = [&](size_t i) { return known_until_.at(i) > observations_; };
  size_t below = sizes.size();
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (!is_known(i)) continue;
    if (sizes.at(i) >= rows) {
      if (below == sizes.size()) return logarithms_.at(i);
      const double share = real(rows - sizes.at(below)) / real(sizes.at(i) - sizes.at(below));
      return std::lerp(logarithms_.at(below), logarithms_.at(i), share);
    }
    below = i;
  }
  return below < sizes.size() ? logarithms_.at(below) : 0;
}

double Correction::at(size_t rows) const { return std::exp(drift_ + interpolate(rows)); }

void Correction::observe(size_t rows, double ratio) {
  if (!(ratio > 0)) return;
  size_t nearest = 0;
  while (nearest + 1 < sizes.size() && rows * rows > sizes.at(nearest) * sizes.at(nearest + 1)) ++nearest;
  const double error = std::log(ratio / at(rows));
  if (known_until_.at(nearest) > observations_) {
    const double bounded = std::clamp(error, -0.4, 0.4);
    drift_ += 0.15 * bounded;
    logarithms_.at(nearest) += 0.2 * bounded;
  } else {
    logarithms_.at(nearest) = interpolate(sizes.at(nearest)) + (observations_ == 0 ? error : 0.7 * error);
  }
  known_until_.at(nearest) = ++observations_ + lifetime;
}

Costs::Costs(const Plan& plan)
    : learns_(plan.device == "cpu"),
      cpu_rows_(plan.cpu_rows),
      disk_bytes_per_s_(usual_disk_bytes_per_s),
      memory_bytes_per_s_(std::min(plan.threads * usual_memory_bytes_per_s, most_memory_bytes_per_s)),
      operations_per_s_(plan.threads * usual_operations_per_s),
      expert_miss_rate_(1 - real(plan.expert_cache_bytes) /
                                std::max(1.0, real(plan.expert_bytes - plan.vram_expert_bytes))) {}

double Costs::compute_seconds(const Work& work, size_t rows) const {
  const double host_bytes = work.host_bytes + work.expert_bytes_for(rows);
  Operand operand = work.operand;
  operand.rows = rows;
  const size_t lanes = work.on_card || work.expert_bytes > 0 ? 1 : kernels_.row_lanes(operand);
  const double operations = real(round_up(rows, lanes)) * work.row_operations;
  const double on_card = work.device_bytes / card_bytes_per_s;
  if (work.on_card && rows > cpu_rows_)
    return on_card + host_bytes / bus_bytes_per_s + operations / card_operations_per_s;
  return on_card + host_bytes / memory_bytes_per_s_ +
         operations * host_bytes / (host_bytes + work.device_bytes) / operations_per_s_;
}

double Costs::pass_seconds(const Work& work, size_t rows, double extra_seconds) const {
  return overlapped_seconds(work, rows, extra_seconds) * (work.disk_bytes > 0 ? overlap_.at(rows) : 1);
}

double Costs::overlapped_seconds(const Work& work, size_t rows, double extra_seconds) const {
  const double computing = compute_seconds(work, rows) * correction_.at(rows) + extra_seconds;
  const double reading = read_seconds(work.disk_bytes);
  // The two overlap, though not wholly when they are alike. Experts are known too late to overlap at all.
  return std::sqrt(std::hypot(computing * computing, reading * reading)) +
         read_seconds(expert_miss_rate_ * work.expert_bytes_for(rows));
}

size_t Costs::free_rows(const Work& work) const {
  const double moving = std::max(read_seconds(work.disk_bytes + expert_miss_rate_ * work.expert_bytes),
                                 work.on_card ? (work.host_bytes + work.expert_bytes) / bus_bytes_per_s : 0);
  return static_cast<size_t>(moving * (work.on_card ? card_operations_per_s : operations_per_s_) /
                             work.row_operations);
}

void Costs::observe(const Work& work, const PassStats& pass, bool is_plain) {
  if (!learns_) return;
  // Later changes are the correction's to follow, which can tell the machine's from the rows'.
  if (disk_readings_ < 3 && pass.waiting_seconds > 0.1 * pass.seconds && pass.disk_seconds > 0 &&
      pass.bytes_read > 0) {
    blend(disk_bytes_per_s_, disk_readings_, real(pass.bytes_read) / pass.disk_seconds);
    overlap_ = {};
  }
  // No pass goes faster than the arithmetic allows.
  const double operations_per_s = pass.operations / (pass.matmul_seconds + pass.attention_seconds);
  if (std::isfinite(operations_per_s) && operations_per_s > 1.1 * operations_per_s_) {
    operations_per_s_ = operations_per_s;
    correction_ = {};
  }
  if (!is_plain) return;
  if (pass.expert_bytes_used > 0)
    expert_miss_rate_ +=
        0.2 * (real(pass.expert_bytes_missed) / real(pass.expert_bytes_used) - expert_miss_rate_);
  const double computing = pass.seconds - pass.waiting_seconds;
  if (pass.rows <= memory_bound_rows && memory_readings_ < 4) {
    const double moving =
        std::max(computing - real(pass.rows) * work.row_operations / operations_per_s_, computing / 2);
    blend(memory_bytes_per_s_, memory_readings_,
          (work.host_bytes + work.expert_bytes_for(pass.rows)) / moving);
    correction_ = {};
  }
  correction_.observe(pass.rows, computing / compute_seconds(work, pass.rows));
  if (work.disk_bytes > 0) overlap_.observe(pass.rows, pass.seconds / overlapped_seconds(work, pass.rows, 0));
}

}  // namespace noria
