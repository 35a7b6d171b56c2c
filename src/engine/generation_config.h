#pragma once

#include <filesystem>

#include "checkpoint/config.h"
#include "engine/sampler.h"

namespace noria {

// How a model asks to be sampled: its generation_config.json, or its config.json if it has none.
class GenerationConfig {
 public:
  // Refuses settings that would change an answer and that Noria lacks.
  GenerationConfig(const std::filesystem::path& folder, const Config& model_config);

  const std::vector<Token>& end_tokens() const { return end_tokens_; }

  // Fills in what a request leaves unset. Naming a filter turns sampling on.
  Sampler sampler(const Sampling& wanted) const;
  std::optional<size_t> max_tokens(size_t prompt_tokens) const;

 private:
  bool samples_ = false;
  Sampler sampler_;
  std::optional<size_t> max_new_tokens_;
  std::optional<size_t> max_length_;
  std::vector<Token> end_tokens_;
};

}  // namespace noria
