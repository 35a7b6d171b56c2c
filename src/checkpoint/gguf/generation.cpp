#include "checkpoint/gguf/generation.h"

#include <set>

namespace noria {
namespace {

// A file names at most three end tokens, so the usual ones are also known by their text. "</s>" is not
// among them, since some vocabularies have it as ordinary text.
std::set<size_t> end_tokens(const GgufHeader& header, const Config& settings) {
  static const std::set<std::string_view> usual{
      "<|eot_id|>",    "<|eom_id|>", "<|eot|>",    "<|end_of_text|>", "<|im_end|>",
      "<|endoftext|>", "<|end|>",    "<|return|>", "<|call|>",        "<end_of_turn>",
      "<eos>",         "<EOT>",      "[EOT]",      "[EOS]",           "<｜end▁of▁sentence｜>"};
  std::map<std::string_view, size_t> found;
  size_t next = 0;
  header.for_each_text("tokenizer.ggml.tokens", [&](std::string_view text) {
    if (const auto known = usual.find(text); known != usual.end()) found[*known] = next;
    ++next;
  });
  std::set<size_t> tokens;
  for (const auto& [text, token] : found) tokens.insert(token);
  for (const char* role : {"eos", "eot", "eom"}) {
    const double token = settings.number(concat("tokenizer.ggml.", role, "_token_id"), -1);
    if (token >= 0 && token < Config::largest_count) tokens.insert(static_cast<size_t>(token));
  }
  // SentencePiece's usual one.
  if (!settings.has("tokenizer.ggml.eos_token_id") && settings.text("tokenizer.ggml.model", "") == "llama")
    tokens.insert(2);
  // In gpt-oss this ends a message, and the answer goes on with another.
  if (found.contains("<|end|>") && found.contains("<|return|>")) tokens.erase(found["<|end|>"]);
  return tokens;
}

}  // namespace

Json gguf_generation(const GgufHeader& header) {
  const Config settings = header.settings();
  Json generation{{"eos_token_id", end_tokens(header, settings)},
                  {"do_sample", settings.number("general.sampling.temp", 0) > 0}};
  for (const auto& [own, usual] :
       {std::pair("temp", "temperature"), std::pair("top_k", "top_k"), std::pair("top_p", "top_p"),
        std::pair("min_p", "min_p"), std::pair("penalty_repeat", "repetition_penalty")}) {
    const std::string key = concat("general.sampling.", own);
    if (settings.is_number(key)) generation[usual] = header.values[key];
  }
  return generation;
}

}  // namespace noria
