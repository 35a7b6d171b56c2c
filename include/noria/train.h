#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "noria/plan.h"
#include "noria/request.h"

namespace noria {

struct TrainOptions {
  static constexpr size_t largest_length = 32768;

  // A new adapter. These play no part if Options::adapter names one to go on from.
  size_t rank = 16;
  double alpha = 32;
  std::vector<std::string>
      targets{};  // Such as "q_proj". By default, all attention and dense MLP projections.
  uint64_t seed = 0;

  double weight_decay = 0;
  double clip = 1;  // The largest norm of a step's gradient, or 0 for any.

  // The most tokens in an example, and about the most in a step. The second changes only the speed.
  size_t max_length = 2048;
  size_t step_tokens = 16384;

  std::string base_name{};  // What adapter_config.json calls the model.
};

// labels[i] is what should follow tokens[i - 1]: usually tokens[i], or else `ignored`.
struct Example {
  static constexpr Token ignored = -100;

  std::vector<Token> tokens;
  std::vector<Token> labels;
};

struct StepResult {
  double loss = 0;           // The mean over all labels, before the update.
  double gradient_norm = 0;  // Before clipping.
  size_t tokens = 0;
  size_t labels = 0;
  size_t bytes_read = 0;
  double operations = 0;  // The multiplications and additions of the model's products and attention.
  double seconds = 0;
};

// What goes where in a step of TrainOptions::step_tokens.
struct TrainPlan {
  size_t context = 0;  // The model's.
  size_t vocabulary = 0;
  std::vector<Token> end_tokens;
  size_t trained_parameters = 0;
  std::vector<std::string> targets;  // Paths within a layer.
  size_t operations_per_token = 0;   // Attention aside.

  size_t memory_bytes = 0;
  size_t minimum_memory_bytes = 0;
  size_t pass_rows = 0;  // The tokens of a micro-batch.
  size_t resident_bytes = 0;
  bool holds_layers = false;  // Otherwise each micro-batch reads each layer three times.
  size_t read_bytes_per_step = 0;
  size_t spilled_bytes = 0;  // Of layers' inputs and the optimiser's state.

  std::string device = "cpu";
  size_t vram_bytes = 0;
  size_t minimum_vram_bytes = 0;
  std::string notice;  // Why a card that is present is not used.
};

// Needs what make_plan needs, and throws as it does.
TrainPlan make_train_plan(const std::filesystem::path& folder, const Options& options,
                          const TrainOptions& training);

// A step's loss or gradient is not finite. The step has changed nothing.
class Diverged : public Error {
 public:
  using Error::Error;
};

// Tunes a LoRA with AdamW inside a memory budget. On the CPU, its bits depend neither on the budget nor on
// the threads. Use it from one thread at a time, and not after a fork.
class Trainer {
 public:
  // Gets the share of the work that is done, about 20 times a second. It may throw to drop that work.
  using Listener = std::function<void(double share)>;

  explicit Trainer(const std::filesystem::path& folder, const Options& options = {},
                   const TrainOptions& training = {});
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  ~Trainer();

  StepResult step(std::span<const Example> examples, double learning_rate, const Listener& listener = {});
  StepResult evaluate(std::span<const Example> examples, const Listener& listener = {});

  // Writes a PEFT adapter into a folder that exists. Each file appears whole or not at all.
  void save_adapter(const std::filesystem::path& folder);

  // The same with the optimiser's state, and the way back for a trainer with the same options.
  void save_state(const std::filesystem::path& folder);
  void load_state(const std::filesystem::path& folder);

  size_t steps() const;
  const TrainPlan& plan() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace noria
