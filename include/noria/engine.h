#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "noria/error.h"
#include "noria/plan.h"
#include "noria/request.h"

namespace noria {

// Totals over passes. The disk works at the same time as the rest, so its seconds overlap theirs.
struct PassStats {
  size_t passes = 0;
  size_t rows = 0;
  size_t drafted = 0;   // Of those, guesses.
  size_t accepted = 0;  // Of those, the right ones.
  size_t tokens = 0;    // Of prompts in prefill, and of answers in decoding.
  size_t bytes_read = 0;
  size_t bytes_copied = 0;  // Of weights, to a card.
  size_t expert_bytes_used = 0;
  size_t expert_bytes_missed = 0;  // Of those, what the cache lacked.
  double operations = 0;           // The multiplications and additions that the model needed.
  double seconds = 0;
  double disk_seconds = 0;     // A read was under way.
  double waiting_seconds = 0;  // There was nothing to compute until a read ended.
  double bus_seconds = 0;      // The card had nothing to compute until a copy ended.
  double matmul_seconds = 0;   // On a card, this is all of the waiting for kernels.
  double attention_seconds = 0;
  double other_seconds = 0;
  double draft_seconds = 0;  // Making guesses. The three above leave it out.
};

struct Stats {
  PassStats prefill;  // Passes with any token of a prompt.
  PassStats decode;
  size_t reused_tokens = 0;    // Of prompts, that no pass had to take.
  size_t spilled_bytes = 0;    // Of KV, written to a disk.
  std::string draft = "none";  // The source that the last decoding pass had.
};

struct Progress {
  size_t rows = 0;         // In this pass.
  size_t prompt_rows = 0;  // Of those, from prompts.
  size_t prompt_left = 0;  // Tokens of admitted prompts that wait for later passes.
  double share = 0;        // Of this pass, done.
  double seconds = 0;      // Since it began.
  bool ended = false;      // A last report, sent for any pass that had one, however it ended.
};

// Runs one model inside a memory budget. Use it from one thread at a time, and not after a fork.
class Engine {
 public:
  using RequestId = uint64_t;

  // Reads the headers and the norms. Matrices are read by the first pass that needs them.
  explicit Engine(const std::filesystem::path& folder, const Options& options = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // Runs a request to its end.
  Answer generate(Request request);

  // The logits after each token: [tokens, vocabulary].
  std::vector<float> logits(std::vector<Token> tokens);

  // The same in steps, for streaming and for many requests at once. `step` runs one pass for all requests
  // that fit. If it throws, they are as they were. `take` returns the tokens made since it was last called,
  // and forgets a request once it has reported its end.
  RequestId submit(Request request);
  void step();
  Answer take(RequestId id);
  void cancel(RequestId id) noexcept;

  // For a grammar. Until the next call, the request picks only tokens whose bit is set, the lowest bit of
  // each byte first, and has no drafts. `peek` gives its answer from some token on, whatever was taken.
  void allow(RequestId id, std::span<const uint8_t> mask);
  std::vector<Token> peek(RequestId id, size_t first) const;

  // Picks a paused request's next token from Request::next_logits, as the caller has left them. Each must be
  // finite or, to rule its token out, minus infinity.
  void resume(RequestId id);

  // Appends to a file the KV of the longest prefix of `tokens` that an ended request has left. Returns its
  // length. If that is 0, nothing is written.
  size_t save_prefix(std::span<const Token> tokens, const std::filesystem::path& file);

  // Reads such a prefix, for later requests to reuse, and returns its length. Throws if it is damaged, or is
  // of another model, adapter, context, device or version.
  size_t load_prefix(const std::filesystem::path& file, size_t offset = 0);

  // Called about 20 times a second during a pass, on the thread that called. It may throw to stop the pass.
  void on_progress(std::function<void(const Progress&)> listener);

  // Frees this much of the budget for the calling program, until the next pass.
  void make_room(size_t bytes);

  // The same for good: the plan changes as if Options::host_bytes had been this much more.
  void give_up(size_t bytes);

  const Plan& plan() const;
  Stats stats() const;

  // Every end token that the model's config files declare.
  const std::vector<Token>& end_tokens() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace noria
