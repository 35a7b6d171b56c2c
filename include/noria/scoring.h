#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

namespace noria {

using Token = int32_t;

class File;
class WritableFile;

// Rows of logits on disk, as bare floats, so that two models can be compared though only one fits in memory.
// Offsets count floats. Every failure throws an Error that names the file.
class LogitsFile {
 public:
  // A writable file is created if need be, and keeps what it holds. Only the others can be read.
  LogitsFile(std::filesystem::path path, bool writable);
  LogitsFile(const LogitsFile&) = delete;
  LogitsFile& operator=(const LogitsFile&) = delete;
  ~LogitsFile();

  void write(size_t offset, std::span<const float> values) const;
  void read(size_t offset, std::span<float> values) const;

  // Starts a read early.
  void expect(size_t offset, size_t count) const;

  // Returns once what was written would survive a power cut.
  void sync() const;

 private:
  std::unique_ptr<WritableFile> writer_;
  std::unique_ptr<File> reader_;
};

// Asks how likely the model finds the tokens of a prompt.
struct Scoring {
  // The position of the first token to score. Nothing predicts the token at 0.
  size_t first = 1;

  // How many of the likeliest tokens to report at each position.
  size_t top = 0;

  // Where to write this model's logits, and where to read those of a model to compare it with. In both, the
  // scored tokens have a row each, from `first_row` on.
  std::shared_ptr<const LogitsFile> record;
  std::shared_ptr<const LogitsFile> reference;
  size_t first_row = 0;
};

struct Alternative {
  Token token = 0;
  float logprob = 0;
};

// Logarithms are natural. Of tokens that tie, the lowest id counts as likelier, as in greedy decoding.
struct Scores {
  std::vector<float> logprobs;   // One for each scored token.
  std::vector<bool> is_top;      // Whether it was the likeliest.
  std::vector<Alternative> top;  // [scored tokens, Scoring::top], likeliest first.
  double total = 0;

  // With a reference: KL(reference || this model) at each position, over the whole vocabulary, and whether
  // the two have the same likeliest token.
  std::vector<float> divergences;
  std::vector<bool> agrees;
};

}  // namespace noria
