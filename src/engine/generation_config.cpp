#include "engine/generation_config.h"

#include <algorithm>
#include <array>
#include <random>

namespace noria {
namespace {

// Settings that Noria lacks, each with the value at which it does nothing.
constexpr std::array<std::pair<const char*, const char*>, 22> missing_settings{{
    {"num_beams", "1"},
    {"num_return_sequences", "1"},
    {"penalty_alpha", "0"},
    {"dola_layers", "null"},
    {"typical_p", "1"},
    {"top_h", "null"},
    {"epsilon_cutoff", "0"},
    {"eta_cutoff", "0"},
    {"no_repeat_ngram_size", "0"},
    {"encoder_repetition_penalty", "1"},
    {"min_length", "0"},
    {"min_new_tokens", "0"},
    {"bad_words_ids", "[]"},
    {"suppress_tokens", "[]"},
    {"begin_suppress_tokens", "[]"},
    {"forced_bos_token_id", "null"},
    {"forced_eos_token_id", "null"},
    {"sequence_bias", "null"},
    {"exponential_decay_length_penalty", "null"},
    {"guidance_scale", "1"},
    {"watermarking_config", "null"},
    {"stop_strings", "[]"},
}};

void add_end_tokens(const Config& config, std::vector<Token>& tokens) {
  for (const double id : config.numbers("eos_token_id")) {
    // Some configs write -1 for "none".
    if (id < 0 || id > Config::largest_count) continue;
    const auto token = static_cast<Token>(id);
    if (std::find(tokens.begin(), tokens.end(), token) == tokens.end()) tokens.push_back(token);
  }
}

}  // namespace

GenerationConfig::GenerationConfig(const std::filesystem::path& folder, const Config& model_config) {
  const auto path = folder / "generation_config.json";
  const bool own_file = std::filesystem::exists(path);
  const Config config = own_file ? Config::read(path) : model_config;
  for (const auto& [key, harmless] : missing_settings) config.require_default(key, harmless);
  add_end_tokens(model_config, end_tokens_);
  add_end_tokens(model_config.object("text_config"), end_tokens_);
  add_end_tokens(config, end_tokens_);

  samples_ = config.flag("do_sample", false);
  sampler_.repetition_penalty = static_cast<float>(config.number("repetition_penalty", 1));
  sampler_.temperature = static_cast<float>(config.number("temperature", 1));
  sampler_.top_k = config.number("top_k", 0) > 0 ? config.count("top_k") : 0;
  sampler_.top_p = static_cast<float>(config.number("top_p", 1));
  sampler_.min_p = static_cast<float>(config.number("min_p", 0));
  if (config.has("max_new_tokens")) max_new_tokens_ = config.count("max_new_tokens");
  // Old versions of transformers wrote their own default of 20 into every config.
  if (config.has("max_length") && config.count("max_length") != 20) max_length_ = config.count("max_length");
}

Sampler GenerationConfig::sampler(const Sampling& wanted) const {
  const bool samples = samples_ || wanted.top_k || wanted.top_p || wanted.min_p;
  Sampler sampler{
      .repetition_penalty = wanted.repetition_penalty.value_or(sampler_.repetition_penalty),
      .repetition_window = wanted.repetition_window,
      .presence_penalty = wanted.presence_penalty,
      .frequency_penalty = wanted.frequency_penalty,
      .logit_bias = wanted.logit_bias,
      .temperature = wanted.temperature.value_or(samples ? sampler_.temperature : 0),
      .top_k = wanted.top_k.value_or(sampler_.top_k),
      .top_p = wanted.top_p.value_or(sampler_.top_p),
      .min_p = wanted.min_p.value_or(sampler_.min_p),
      .seed = wanted.seed ? *wanted.seed : std::random_device()(),
  };
  sampler.check();
  return sampler;
}

std::optional<size_t> GenerationConfig::max_tokens(size_t prompt_tokens) const {
  if (max_new_tokens_ || !max_length_) return max_new_tokens_;
  if (prompt_tokens >= *max_length_) {
    fail("the prompt has ", prompt_tokens,
         " tokens, and the model's generation settings give a max_length of ", *max_length_,
         "; set the most tokens for the answer to override that");
  }
  return *max_length_ - prompt_tokens;
}

}  // namespace noria
