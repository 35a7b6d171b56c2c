#include "noria/engine.h"

#include <unistd.h>

#include <map>
#include <tuple>
#include <utility>

#include "base/os.h"
#include "engine/blueprint.h"
#include "engine/runner.h"
#include "engine/saved_prefix.h"
#include "engine/scheduler.h"

namespace noria {

class Engine::Parts {
 public:
  Parts(const std::filesystem::path& folder, const Options& options)
      : blueprint(folder, options, Blueprint::Weights::required),
        runner(blueprint),
        scheduler(blueprint.budget, runner.pages(), options.pass_rows) {}

  Job& job(RequestId id) {
    const auto found = jobs.find(id);
    if (found == jobs.end()) fail("request ", id, " has ended or was cancelled");
    return found->second;
  }

  Blueprint blueprint;
  Runner runner;
  Scheduler scheduler;
  std::map<RequestId, Job> jobs;
  RequestId next_id = 0;
  bool room_is_lent = false;
  pid_t process = getpid();
};

Engine::Engine(const std::filesystem::path& folder, const Options& options)
    : parts_(std::make_unique<Parts>(folder, options)) {}

Engine::~Engine() {
  // A forked child has none of the threads that the parts would wait for.
  if (getpid() != parts_->process) std::ignore = parts_.release();
}

Answer Engine::generate(Request request) {
  if (!request.next_logits.empty()) fail("a request with next_logits pauses, so it must be run in steps");
  const RequestId id = submit(std::move(request));
  try {
    while (!parts_->jobs.at(id).done()) step();
  } catch (...) {
    cancel(id);
    throw;
  }
  return take(id);
}

std::vector<float> Engine::logits(std::vector<Token> tokens) {
  // A prompt that is too long is refused by `generate`, before there is much to allocate.
  std::vector<float> values(tokens.size() <= plan().context ? tokens.size() * plan().vocabulary : 0);
  Request request;
  request.prompt = std::move(tokens);
  request.max_tokens = 0;
  request.prompt_logits = values;
  generate(std::move(request));
  return values;
}

Engine::RequestId Engine::submit(Request request) {
  const RequestId id = parts_->next_id++;
  Job made(std::move(request), parts_->blueprint, parts_->runner.pages());
  Job& job = parts_->jobs.emplace(id, std::move(made)).first->second;
  if (!job.done()) parts_->scheduler.add(job);
  return id;
}

void Engine::step() {
  if (std::exchange(parts_->room_is_lent, false)) os::trim_heap();
  Schedule schedule = parts_->scheduler.next(parts_->runner.prompt_rows_beside_answers());
  if (schedule.rows == 0) return;
  parts_->runner.run(schedule, parts_->scheduler.prefixes());
  for (const Schedule::Share& share : schedule.shares) {
    if (share.job->done()) parts_->scheduler.remove(*share.job);
  }
}

Answer Engine::take(RequestId id) {
  Job& job = parts_->job(id);
  Answer answer{{job.tokens.begin() + static_cast<ptrdiff_t>(job.reported_tokens), job.tokens.end()},
                job.finish,
                std::nullopt,
                std::exchange(job.logprobs, {}),
                job.paused};
  if (job.scorer && (job.done() || !answer.tokens.empty())) {
    answer.scores = job.scorer->take();
    job.scorer.reset();
  }
  const std::string error = job.error;
  job.reported_tokens = job.tokens.size();
  const bool lacked_room = job.lacked_room;
  if (job.done()) cancel(id);
  if (lacked_room) fail_for_room(error);
  if (!error.empty()) fail(error);
  return answer;
}

void Engine::cancel(RequestId id) noexcept {
  const auto found = parts_->jobs.find(id);
  if (found == parts_->jobs.end()) return;
  parts_->scheduler.remove(found->second);
  parts_->jobs.erase(found);
}

void Engine::allow(RequestId id, std::span<const uint8_t> mask) {
  const size_t vocabulary = plan().vocabulary;
  if (mask.size() * 8 < vocabulary) fail("a mask needs a bit for each of the ", vocabulary, " tokens");
  size_t first = 0;
  while (first < vocabulary && (mask[first / 8] >> first % 8 & 1) == 0) ++first;
  if (first == vocabulary) fail("no token is allowed");
  parts_->job(id).allowed.assign(mask.begin(), mask.end());
}

std::vector<Token> Engine::peek(RequestId id, size_t first) const {
  const Job& job = parts_->job(id);
  const auto answer = std::span(job.tokens).subspan(job.prompt_tokens);
  return {answer.begin() + static_cast<ptrdiff_t>(std::min(first, answer.size())), answer.end()};
}

void Engine::resume(RequestId id) {
  Job& job = parts_->job(id);
  job.resume();
  if (job.done()) parts_->scheduler.remove(job);
}

size_t Engine::save_prefix(std::span<const Token> tokens, const std::filesystem::path& file) {
  KvCache sequence(parts_->runner.pages());
  parts_->scheduler.prefixes().search(tokens).share_with(sequence);
  if (sequence.length() > 0)
    SavedPrefix::append(file, parts_->blueprint, tokens.first(sequence.length()), sequence);
  return sequence.length();
}

size_t Engine::load_prefix(const std::filesystem::path& file, size_t offset) {
  SavedPrefix saved(file, offset, parts_->blueprint);
  const Budget& budget = parts_->blueprint.budget;
  const size_t length = saved.tokens().size();
  const size_t bytes = std::min(budget.request_bytes(length, 1), budget.page_room());
  make_room(bytes);
  const size_t lists = KvCache::list_bytes(budget.needs().kv_layers, length, length > plan().kv_context);
  KvCache sequence(parts_->runner.pages());
  saved.read(sequence, parts_->runner.pages().bytes() + minus_or_zero(bytes, lists));
  parts_->scheduler.prefixes().keep(saved.tokens(), std::move(sequence));
  return length;
}

void Engine::on_progress(std::function<void(const Progress&)> listener) {
  parts_->runner.on_progress(std::move(listener));
}

void Engine::make_room(size_t bytes) {
  const Budget& budget = parts_->blueprint.budget;
  if (bytes > budget.request_room()) {
    fail_for_room("this memory budget has no room for ", format_size(bytes),
                  " of working memory; it needs at least ", divide_up(budget.least_for(0) + bytes, MiB), "M");
  }
  parts_->runner.make_room(parts_->scheduler.shrink_to(budget.request_room() - bytes) + bytes);
  parts_->room_is_lent = true;
}

void Engine::give_up(size_t bytes) {
  parts_->blueprint.give_up(bytes);
  make_room(0);
}

const Plan& Engine::plan() const { return parts_->blueprint.plan; }

Stats Engine::stats() const {
  Stats stats = parts_->runner.stats();
  stats.reused_tokens = parts_->scheduler.reused_tokens();
  stats.spilled_bytes = parts_->runner.pages().spilled_bytes();
  return stats;
}

const std::vector<Token>& Engine::end_tokens() const { return parts_->blueprint.generation.end_tokens(); }

}  // namespace noria
