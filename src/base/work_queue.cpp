#include "base/work_queue.h"

#include <system_error>

#include "base/fail.h"

namespace noria {
namespace {

// A short queue keeps the driver's idea of progress close to the truth.
constexpr size_t most_queued_jobs = 64;

// Waking a thread costs more than most waits between two jobs last. A longer wait is for the disk.
constexpr double polling_seconds = 300e-6;
constexpr int polls_per_yield = 64;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

WorkQueue::WorkQueue(unsigned threads, Heartbeat& heartbeat) : threads_(threads), heartbeat_(heartbeat) {
  try {
    for (unsigned thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] {
        while (!stopping_) {
          if (!run_one(thread)) wait_briefly([this] { return runnable_ || stopping_; }, false);
        }
      });
    }
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start ", threads, " threads: ", error.what());
  } catch (...) {
    stop();
    throw;
  }
}

WorkQueue::~WorkQueue() {
  abandon();
  stop();
}

void WorkQueue::submit(size_t items, std::atomic<double>& busy_seconds, Task task, Start start) {
  if (items == 0) return;
  auto lock = acquire();
  if (start == Start::after_earlier_jobs) ++phase_;
  Job& job = jobs_.emplace_back();
  job.task = std::move(task);
  job.items = job.unfinished = items;
  job.phase = phase_;
  job.busy_seconds = &busy_seconds;
  publish(lock);
  while (depth_ > most_queued_jobs && help()) {
  }
}

bool WorkQueue::help() {
  while (!all_started_) {
    heartbeat_.beat();
    if (run_one(0)) return true;
    wait_briefly([this] { return runnable_ || all_started_; }, true);
  }
  return false;
}

void WorkQueue::finish() {
  while (depth_ > 0) {
    if (!abandoning_) heartbeat_.beat();
    if (!run_one(0)) wait_briefly([this] { return runnable_ || depth_ == 0; }, true);
  }
}

void WorkQueue::abandon() noexcept {
  abandoning_ = true;
  finish();
  abandoning_ = false;
}

// The lock is held for nanoseconds, so sleeping on it would cost far more than waiting.
std::unique_lock<std::mutex> WorkQueue::acquire() {
  for (int attempt = 0; attempt < polls_per_yield; ++attempt) {
    if (mutex_.try_lock()) return {mutex_, std::adopt_lock};
    relax();
  }
  return std::unique_lock(mutex_);
}

void WorkQueue::publish(std::unique_lock<std::mutex>& lock) {
  const bool all_started = next_job_ == jobs_.size();
  const bool runnable = !all_started && jobs_[next_job_].phase == jobs_.front().phase;
  const bool wake = sleepers_ > 0 && (runnable != runnable_ || jobs_.empty());
  all_started_.store(all_started, std::memory_order_release);
  runnable_.store(runnable, std::memory_order_release);
  depth_.store(jobs_.size(), std::memory_order_release);
  lock.unlock();
  if (wake) changed_.notify_all();
}

bool WorkQueue::run_one(unsigned thread) {
  if (!runnable_) return false;
  auto lock = acquire();
  if (!runnable_) return false;
  Job& job = jobs_[next_job_];
  const size_t item = job.started++;
  if (job.started == job.items) ++next_job_;
  publish(lock);

  if (!abandoning_) {
    const double start = now();
    job.task(item, thread);
    job.busy_seconds->fetch_add(now() - start, std::memory_order_relaxed);
  }
  if (--job.unfinished > 0) return true;

  job.task = nullptr;
  lock = acquire();
  job.done = true;
  for (; !jobs_.empty() && jobs_.front().done; --next_job_) jobs_.pop_front();
  publish(lock);
  return true;
}

template <class Condition>
void WorkQueue::wait_briefly(Condition condition, bool is_driver) {
  for (const double deadline = now() + polling_seconds; now() < deadline;) {
    for (int poll = 0; poll < polls_per_yield; ++poll) {
      if (condition()) return;
      relax();
    }
    std::this_thread::yield();  // A reader thread may need this core.
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  if (is_driver) {
    changed_.wait_for(lock, Heartbeat::period, condition);
  } else if (!condition()) {
    changed_.wait(lock);
  }
  --sleepers_;
}

void WorkQueue::stop() noexcept {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (auto& worker : workers_) worker.join();
}

}  // namespace noria
