#include "train/fresh_adapter.h"

#include <cmath>
#include <random>

#include "base/fail.h"

namespace noria {
namespace {

// The standard fixes these bits, as it does not for its distributions.
std::vector<float> random_values(size_t count, float reach, uint64_t seed, const std::string& name) {
  std::vector<uint32_t> words(name.begin(), name.end());
  words.insert(words.end(), {static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)});
  std::seed_seq sequence(words.begin(), words.end());
  std::mt19937 generator(sequence);
  std::vector<float> values(count);
  for (float& value : values) value = (static_cast<float>(generator() >> 8) * 0x1p-23F - 1) * reach;
  return values;
}

}  // namespace

std::optional<Adapter::Part> FreshAdapter::part_for(const Module& module) {
  if (module.is_expert || module.is_router) return std::nullopt;
  offered_.insert(module.path.substr(module.path.rfind('.') + 1));
  bool wanted = options_.targets.empty();
  for (const std::string& target : options_.targets) {
    if (!module.matches(target)) continue;
    matched_.insert(target);
    wanted = true;
  }
  if (!wanted) return std::nullopt;
  const size_t rank = options_.rank;
  return Part{rank, static_cast<float>(options_.alpha / static_cast<double>(rank)),
              [module, rank, seed = options_.seed](Factor factor) {
                if (factor == Factor::b) return std::vector<float>(rank * module.outputs);
                return random_values(rank * module.inputs, 1 / std::sqrt(static_cast<float>(module.inputs)),
                                     seed, concat(module.layer, module.path));
              }};
}

void FreshAdapter::check_complete() {
  for (const std::string& target : options_.targets) {
    if (matched_.contains(target)) continue;
    std::string known;
    for (const std::string& name : offered_) known += (known.empty() ? "" : ", ") + name;
    fail("this model has no projection called '", target.substr(0, 80), "' that can be trained; it has ",
         known);
  }
}

}  // namespace noria
