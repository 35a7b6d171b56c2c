#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

namespace noria {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;

// Moves a frequency towards its stretched value: not at all at a share of 0, all the way at 1.
float stretch(float frequency, double factor, double share) {
  share = std::clamp(share, 0.0, 1.0);
  return static_cast<float>(frequency * (1 - share) + frequency / factor * share);
}

}  // namespace

void Rope::angles(size_t position, std::span<float> values) const {
  for (size_t i = 0; i < frequencies.size(); ++i) {
    // Single precision, as in training.
    const float angle = static_cast<float>(position) * frequencies[i];
    values[i] = std::cos(angle) * magnitude;
    values[frequencies.size() + i] = std::sin(angle) * magnitude;
  }
}

float stepped_scale(double gain, size_t steps) { return static_cast<float>(1 + gain * std::log1p(steps)); }

Config RopeSettings::scaling_of(const Config& config) {
  return config.object(config.object("rope_scaling").keys().empty() ? "rope_parameters" : "rope_scaling");
}

RopeSettings::RopeSettings(const Config& config, Config scaling, const std::string& base_key,
                           size_t trained_context, const Aliases& aliases)
    : base(scaling.positive("rope_theta", config.positive(base_key, 10000))),
      share(scaling.positive("partial_rotary_factor", config.positive("partial_rotary_factor", 1))),
      scaling_(std::move(scaling)),
      trained_context_(trained_context),
      original_context_(config.count("original_max_position_embeddings",
                                     scaling_.count("original_max_position_embeddings", trained_context))) {
  const std::string key = scaling_.has("rope_type") ? "rope_type" : "type";
  kind_ = scaling_.text(key, "default");
  if (aliases.contains(kind_)) kind_ = aliases.at(kind_);
  if (kind_ == "mrope") kind_ = "default";  // Its three axes agree for text.
  const std::set<std::string> kinds{"default", "linear", "dynamic", "llama3", "yarn", "longrope"};
  if (!kinds.contains(kind_)) scaling_.refuse(key);
  if (!scaling_.has(key)) scaling_.require_default("factor", "1");
  if (kind_ == "linear") slowing = factor();
}

double RopeSettings::gain(double strength) const {
  return 1 + 0.1 * strength * std::log(std::max(factor(), 1.0));
}

double RopeSettings::shared_gain() const {
  return kind_ == "default" ? 1 : gain(scaling_.number("mscale_all_dim", 0));
}

double RopeSettings::factor() const {
  if (kind_ != "yarn" && kind_ != "longrope") return scaling_.positive("factor");
  return scaling_.positive("factor",
                           static_cast<double>(trained_context_) / static_cast<double>(original_context_));
}

size_t RopeSettings::usual_context() const {
  return kind_ == "longrope" ? original_context_ : trained_context_;
}

size_t RopeSettings::longest_context() const {
  if (kind_ != "linear" && kind_ != "dynamic" && kind_ != "yarn")
    return std::max(trained_context_, usual_context());
  const double stretched = static_cast<double>(original_context_) * factor();
  return std::max(trained_context_, static_cast<size_t>(std::min(stretched, double{Config::largest_count})));
}

Rope RopeSettings::build(size_t head_size, size_t context) const {
  const double width = std::floor(static_cast<double>(head_size) * share);
  if (share > 1 || width < 2 || std::fmod(width, 2) != 0)
    fail(scaling_.file(), " has RoPE turn ", width, " dimensions of a head size of ", head_size,
         ", but it needs an even number of them");
  double stretched_base = base;
  if (kind_ == "dynamic" && context > trained_context_) {
    const double growth = static_cast<double>(context) / static_cast<double>(trained_context_);
    stretched_base *= std::pow(factor() * (growth - 1) + 1, width / (width - 2));
  }
  Rope rope{{}, 1, scaling_.flag("gguf_permuted", false) ? Pairing::neighbours : pairing};
  for (size_t i = 0; i < static_cast<size_t>(width); i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(width);
    rope.frequencies.push_back(
        stretch(1 / std::pow(static_cast<float>(stretched_base), exponent), slowing, 1));
  }
  if (scaling_.has("gguf_divisors")) divide(rope, "gguf_divisors");
  if (kind_ == "llama3") apply_llama3(rope);
  if (kind_ == "yarn") apply_yarn(rope);
  if (kind_ == "longrope") apply_longrope(rope, context);
  return rope;
}

void RopeSettings::apply_llama3(Rope& rope) const {
  const double low = scaling_.positive("low_freq_factor");
  const double high = scaling_.positive("high_freq_factor");
  if (high < low) scaling_.refuse("high_freq_factor", "below low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double turns = static_cast<double>(original_context_) * frequency / full_turn;
    frequency = stretch(frequency, factor(), (high - turns) / (high - low));
  }
}

void RopeSettings::apply_yarn(Rope& rope) const {
  const auto width = static_cast<double>(2 * rope.frequencies.size());
  // The index of the frequency that makes this many turns over the original context.
  const auto index_of = [&](double turns) {
    return width * std::log(static_cast<double>(original_context_) / (turns * full_turn)) /
           (2 * std::log(base));
  };
  double first = index_of(scaling_.positive("beta_fast", 32));
  double last = index_of(scaling_.positive("beta_slow", 1));
  if (scaling_.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, width - 1);
  const double ramp = last == first ? 0.001 : last - first;
  for (size_t i = 0; i < rope.frequencies.size(); ++i) {
    rope.frequencies[i] = stretch(rope.frequencies[i], factor(), (static_cast<double>(i) - first) / ramp);
  }

  const double own = scaling_.number("mscale", 0);
  const double shared = scaling_.number("mscale_all_dim", 0);
  const double usual = own != 0 && shared != 0 ? gain(own) / gain(shared) : gain(1);
  rope.magnitude = static_cast<float>(scaling_.positive("attention_factor", usual));
}

void RopeSettings::divide(Rope& rope, const std::string& key) const {
  const std::vector<double> factors = scaling_.numbers(key);
  if (factors.size() != rope.frequencies.size() || *std::min_element(factors.begin(), factors.end()) <= 0) {
    scaling_.refuse(key, concat("not a list of ", rope.frequencies.size(), " numbers above 0"));
  }
  for (size_t i = 0; i < factors.size(); ++i)
    rope.frequencies[i] = stretch(rope.frequencies[i], factors[i], 1);
}

void RopeSettings::apply_longrope(Rope& rope, size_t context) const {
  divide(rope, context > original_context_ ? "long_factor" : "short_factor");
  const double growth = std::log(std::max(factor(), 1.0)) / std::log(static_cast<double>(original_context_));
  rope.magnitude = static_cast<float>(scaling_.positive("attention_factor", std::sqrt(1 + growth)));
}

}  // namespace noria
