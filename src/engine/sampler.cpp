#include "engine/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "engine/likeliest.h"
#include "engine/narrow_vectors.h"

namespace noria {
namespace {

struct Candidate {
  float weight;  // Its probability over that of the likeliest token.
  Token token;
};

// A token this far below the best could not win under any noise that is drawn.
constexpr float hopeless_gap = 40;

// More than the rounding of any weight, and the most tokens that are quicker to find with a heap.
constexpr float slack = 1e-3F;
constexpr size_t most_heaped = 512;

bool likelier(Candidate a, Candidate b) {
  return a.weight > b.weight || (a.weight == b.weight && a.token < b.token);
}

// SplitMix64's output function.
uint64_t mix(uint64_t value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

uint64_t noise_key(uint64_t seed, size_t position) { return mix(mix(seed) + position); }

double uniform_noise(uint64_t key, Token token) {
  return (static_cast<double>(mix(key + static_cast<uint64_t>(token)) >> 12) + 0.5) * 0x1p-52;
}

// Calls visit(token, how often it is there) once for each different token.
template <class Visit>
void for_each_count(std::span<const Token> tokens, const Visit& visit) {
  std::vector<uint32_t> counts(tokens.empty() ? 0 : *std::max_element(tokens.begin(), tokens.end()) + 1);
  for (const Token token : tokens) ++counts[token];
  for (const Token token : tokens) {
    if (counts[token] > 0) visit(token, std::exchange(counts[token], 0));
  }
}

// The `count`-th largest logit, and its token.
Alternative last_of_likeliest(std::span<const float> logits, size_t count) {
  std::vector<Alternative> places(count);
  Likeliest likeliest(places);
  likeliest.offer(0, logits);
  return likeliest.sorted().back();
}

// The tokens that lie less than `reach` below the largest logit, after the temperature.
std::vector<Candidate> within_reach(std::span<const float> logits, float largest, float temperature,
                                    float reach) {
  constexpr size_t block = 64;
  std::vector<Candidate> candidates;
  candidates.reserve(logits.size());
  for (size_t first = 0; first < logits.size(); first += block) {
    std::array<float, block> gaps;
    gaps.fill(-INFINITY);
    std::copy_n(&logits[first], std::min(block, logits.size() - first), gaps.begin());
    int near = 0;
    for (float& gap : gaps) {
      gap = (largest - gap) / temperature;
      near += gap < reach ? 1 : 0;
    }
    if (near == 0) continue;
    std::array<Candidate, block> found;
    size_t count = 0;
    for (size_t i = 0; i < block; i += narrow::lanes) {
      const narrow::Floats weights = narrow::exp_of(-narrow::load(&gaps[i]));
      for (size_t lane = 0; lane < narrow::lanes; ++lane) {
        found[count] = {weights[lane], static_cast<Token>(first + i + lane)};
        count += gaps[i + lane] < reach ? 1 : 0;
      }
    }
    candidates.insert(candidates.end(), found.begin(), found.begin() + count);
  }
  return candidates;
}

template <class Iterator>
double mass(Iterator first, Iterator last) {
  return std::accumulate(first, last, 0.0, [](double sum, Candidate next) { return sum + next.weight; });
}

// Tokens that tie with the last one kept stay too.
void keep_top_k(std::vector<Candidate>& candidates, size_t count) {
  const auto last = candidates.begin() + static_cast<ptrdiff_t>(count - 1);
  std::nth_element(candidates.begin(), last, candidates.end(), likelier);
  std::erase_if(candidates, [least = last->weight](Candidate other) { return other.weight < least; });
}

// Finds the fewest tokens that hold `share` of the mass: first their band of weights, and then by halving.
void keep_top_p(std::vector<Candidate>& candidates, double share) {
  constexpr unsigned shift = 19;
  constexpr auto band_of = [](Candidate one) { return std::bit_cast<uint32_t>(one.weight) >> shift; };
  std::array<double, band_of({1, 0}) + 1> masses{};
  for (const Candidate one : candidates) masses[band_of(one)] += one.weight;
  double missing = share * std::accumulate(masses.begin(), masses.end(), 0.0);
  size_t band = masses.size() - 1;
  for (; band > 0 && masses[band] < missing; --band) missing -= masses[band];
  size_t kept = 0;
  for (const Candidate one : candidates) {
    candidates[kept] = one;
    kept += band_of(one) >= band ? 1 : 0;
  }
  candidates.resize(kept);
  auto first = std::partition(candidates.begin(), candidates.end(),
                              [&](Candidate one) { return band_of(one) > band; });
  auto last = candidates.end();
  while (last - first > 1) {
    const auto middle = first + (last - first) / 2;
    std::nth_element(first, middle, last, likelier);
    const double upper = mass(first, middle);
    if (upper >= missing) {
      last = middle;
    } else {
      missing -= upper;
      first = middle;
    }
  }
  candidates.erase(last, candidates.end());
}

// Taking the largest weight / E, with E exponentially distributed, is the same as adding Gumbel noise.
Token race(std::span<const Candidate> candidates, uint64_t key) {
  Token winner = 0;
  double best = 0;
  for (const auto [weight, token] : candidates) {
    const double uniform = uniform_noise(key, token);
    if (weight < best * uniform) continue;  // E is at least `uniform`, so this spares most logarithms.
    const double score = weight / -std::log1p(-uniform);
    if (score > best) {
      best = score;
      winner = token;
    }
  }
  return winner;
}

}  // namespace

size_t Sampler::scratch_bytes(size_t vocabulary) { return vocabulary * (sizeof(Candidate) + sizeof(float)); }

void Sampler::check() const {
  if (!(temperature >= 0 && std::isfinite(temperature)))
    fail("temperature must be 0 or more, not ", temperature);
  if (!(top_p > 0 && top_p <= 1)) fail("top_p must be above 0 and at most 1, not ", top_p);
  if (!(min_p >= 0 && min_p <= 1)) fail("min_p must be from 0 to 1, not ", min_p);
  if (!(repetition_penalty >= 0.01F && repetition_penalty <= 100)) {
    fail("repetition_penalty must be from 0.01 to 100, not ", repetition_penalty);
  }
  for (const auto& [name, value] :
       {std::pair("presence", presence_penalty), {"frequency", frequency_penalty}}) {
    if (!(std::abs(value) <= 2)) fail(name, "_penalty must be from -2 to 2, not ", value);
  }
  for (const auto& [token, bias] : logit_bias) {
    if (!(std::abs(bias) <= 100))
      fail("the logit_bias of token ", token, " must be from -100 to 100, not ", bias);
  }
}

// `find` gives the address of a token's logit, or null.
template <class Find>
void Sampler::penalise(std::span<const Token> history, const Find& find) const {
  if (repetition_penalty != 1) {
    const auto recent =
        repetition_window > 0 ? history.last(std::min(repetition_window, history.size())) : history;
    for_each_count(recent, [&](Token token, size_t /*count*/) {
      if (float* logit = find(token))
        *logit = *logit < 0 ? *logit * repetition_penalty : *logit / repetition_penalty;
    });
  }
  if (presence_penalty != 0 || frequency_penalty != 0) {
    for_each_count(history.subspan(prompt_tokens), [&](Token token, size_t count) {
      if (float* logit = find(token))
        *logit -= presence_penalty + frequency_penalty * static_cast<float>(count);
    });
  }
  for (const auto& [token, bias] : logit_bias) {
    if (float* logit = find(token)) *logit += bias;
  }
}

Token Sampler::pick(std::span<float> logits, std::span<const Token> history) const {
  penalise(history, [&](Token token) { return &logits[token]; });
  const auto [best, largest] = last_of_likeliest(logits, 1);
  if (temperature == 0) return best;

  // These only spare work: the filters below decide.
  float reach = hopeless_gap;
  if (top_k > 0 && top_k <= most_heaped)
    reach = std::min(reach, (largest - last_of_likeliest(logits, top_k).logprob) / temperature + slack);
  if (min_p > 0 && top_p == 1) reach = std::min(reach, slack - std::log(min_p));
  std::vector<Candidate> candidates = within_reach(logits, largest, temperature, reach);
  if (top_k > 0 && top_k < candidates.size()) keep_top_k(candidates, top_k);
  if (top_p < 1) keep_top_p(candidates, top_p);
  if (min_p > 0) std::erase_if(candidates, [this](Candidate other) { return other.weight < min_p; });
  return race(candidates, noise_key(seed, history.size()));
}

void Sampler::score(std::span<Alternative> likeliest, std::span<const Token> history, size_t position) const {
  // The model may keep a token that the draft's filters drop.
  constexpr float filtered_handicap = 1.5F;
  const auto sort = [&] {
    std::sort(likeliest.begin(), likeliest.end(),
              [](Alternative a, Alternative b) { return a.logprob > b.logprob; });
  };
  penalise(history, [&](Token token) {
    const auto found =
        std::find_if(likeliest.begin(), likeliest.end(), [&](Alternative one) { return one.token == token; });
    return found != likeliest.end() ? &found->logprob : nullptr;
  });
  sort();
  if (temperature == 0 || likeliest.empty()) return;

  const auto weight_of = [this, largest = likeliest.front().logprob](float logit) {
    return std::exp((logit - largest) / temperature);
  };
  const size_t kept = top_k > 0 ? std::min(top_k, likeliest.size()) : likeliest.size();
  float missing = 0;
  for (const Alternative other : likeliest.first(kept)) missing += top_p * weight_of(other.logprob);
  const uint64_t key = noise_key(seed, position);
  for (size_t i = 0; i < likeliest.size(); ++i) {
    auto& [token, logit] = likeliest[i];
    const bool is_filtered = i >= kept || (top_p < 1 && missing <= 0) || weight_of(logit) < min_p;
    missing -= weight_of(logit);
    logit -= temperature * static_cast<float>(std::log(-std::log1p(-uniform_noise(key, token))));
    if (is_filtered) logit -= filtered_handicap;
  }
  sort();
}

}  // namespace noria
