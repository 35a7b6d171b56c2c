#include <unistd.h>

#include <cmath>
#include <tuple>

#include "base/os.h"
#include "engine/pressure.h"
#include "train/adapter_files.h"
#include "train/sweeper.h"

namespace noria {

class Trainer::Parts {
 public:
  Parts(const std::filesystem::path& folder, const Options& options, const TrainOptions& training)
      : layout(folder, options, training, Description::Weights::required),
        backend(make_backend(layout.device, layout.described.options.threads, heartbeat)),
        store(layout.tilings, *backend, heartbeat),
        vectors(layout.described.model, *backend),
        stash(layout.stash_bytes, options.spill_folder),
        optimiser(layout.described.model, vectors, *backend, stash) {}

  StepResult sweep(std::span<const Example> examples, Optimiser* learner, const Listener& listener) {
    check_whole();
    for (const Example& example : examples) check(example);
    const std::vector<MicroBatch> batches = MicroBatch::deal(examples, layout.rows);
    if (batches.empty()) fail("there is no token to learn: each row needs a label after its first token");
    const double start = now();
    const size_t read_before = store.read_totals().bytes;
    store.place(placement());
    if (!sweeper) sweeper.emplace(layout, vectors, store, *backend, stash);
    StepResult result;
    try {
      if (listener) heartbeat.listen([&] { listener(sweeper ? sweeper->progress() : 0); });
      result = sweeper->run(batches, learner, [this] { return placement(); });
    } catch (...) {
      heartbeat.listen({});
      sweeper.reset();
      check_unchanged();  // That would be the real cause.
      throw;
    }
    heartbeat.listen({});
    check_unchanged();
    result.bytes_read = store.read_totals().bytes - read_before;
    result.seconds = now() - start;
    return result;
  }

  void check_whole() const {
    if (is_torn) fail("an earlier error left this trainer's weights half changed; load a saved state");
  }

  TrainLayout layout;
  Heartbeat heartbeat;
  std::unique_ptr<Backend> backend;
  WeightStore store;
  Vectors vectors;
  Stash stash;
  Optimiser optimiser;
  std::optional<Sweeper> sweeper;
  PressureValve valve;
  bool is_torn = false;
  pid_t process = getpid();

 private:
  Both<Placement> placement() {
    if (now() >= valve_due_) {
      valve_due_ = now() + PressureValve::period_seconds;
      valve.update(os::available_memory(), store.filled_room(), host_room(layout.place()));
    }
    return layout.place(valve.cap());
  }

  void check_unchanged() const {
    for (const auto& file : layout.described.catalogue.stock.files()) file->check_unchanged();
  }

  void check(const Example& example) const {
    const size_t vocabulary = layout.plan.vocabulary;
    if (example.labels.size() != example.tokens.size())
      fail("a row has ", example.tokens.size(), " tokens but ", example.labels.size(), " labels");
    if (example.tokens.size() > layout.longest) {
      fail("a row has ", example.tokens.size(), " tokens, more than ",
           layout.longest == layout.plan.context ? "the context of " : "the max_length of ", layout.longest);
    }
    for (size_t i = 0; i < example.tokens.size(); ++i) {
      for (const Token token :
           {example.tokens[i], example.labels[i] == Example::ignored ? 0 : example.labels[i]}) {
        if (static_cast<size_t>(token) >= vocabulary)
          fail("token id ", token, " is outside the vocabulary of ", vocabulary);
      }
    }
  }

  double valve_due_ = 0;
};

Trainer::Trainer(const std::filesystem::path& folder, const Options& options, const TrainOptions& training)
    : parts_(std::make_unique<Parts>(folder, options, training)) {}

Trainer::~Trainer() {
  // A forked child has none of the threads that the parts would wait for.
  if (getpid() != parts_->process) std::ignore = parts_.release();
}

StepResult Trainer::step(std::span<const Example> examples, double learning_rate, const Listener& listener) {
  if (!std::isfinite(learning_rate) || learning_rate < 0) fail("the learning rate must be 0 or more");
  StepResult result = parts_->sweep(examples, &parts_->optimiser, listener);
  const double start = now();
  parts_->is_torn = true;
  parts_->optimiser.update(learning_rate, result.gradient_norm, parts_->layout.training);
  parts_->is_torn = false;
  result.seconds += now() - start;
  return result;
}

StepResult Trainer::evaluate(std::span<const Example> examples, const Listener& listener) {
  return parts_->sweep(examples, nullptr, listener);
}

void Trainer::save_adapter(const std::filesystem::path& folder) {
  parts_->check_whole();
  write_adapter(folder, parts_->layout, parts_->optimiser);
}

void Trainer::save_state(const std::filesystem::path& folder) {
  save_adapter(folder);
  write_moments(folder, parts_->optimiser);
}

void Trainer::load_state(const std::filesystem::path& folder) {
  read_state(folder, parts_->optimiser, [&] { parts_->is_torn = true; });
  parts_->is_torn = false;
}

size_t Trainer::steps() const { return parts_->optimiser.steps; }

const TrainPlan& Trainer::plan() const { return parts_->layout.plan; }

}  // namespace noria
