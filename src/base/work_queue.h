#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/clock.h"

namespace noria {

// The compute threads and their queue of jobs. One thread, the driver, submits jobs and is itself thread 0:
// it computes whenever it would otherwise wait, so no core is spent on coordination.
class WorkQueue {
 public:
  // Does one item of a job. It must not throw. It is destroyed as soon as the job's last item is done.
  using Task = std::function<void(size_t item, unsigned thread)>;

  enum class Start { after_earlier_jobs, alongside_previous_job };

  WorkQueue(unsigned threads, Heartbeat& heartbeat);
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  ~WorkQueue();

  unsigned threads() const { return threads_; }

  // Adds the time that the items take to `busy_seconds`.
  void submit(size_t items, std::atomic<double>& busy_seconds, Task task,
              Start start = Start::after_earlier_jobs);

  // Does one item, or returns false if every item has been started.
  bool help();

  void finish();

  // Drops the items that have not started and waits for the others.
  void abandon() noexcept;

 private:
  struct Job {
    Task task;
    size_t items = 0;
    size_t phase = 0;  // Jobs of one phase may run together.
    std::atomic<double>* busy_seconds = nullptr;
    size_t started = 0;
    std::atomic<size_t> unfinished = 0;
    bool done = false;
  };

  std::unique_lock<std::mutex> acquire();
  void publish(std::unique_lock<std::mutex>& lock);
  bool run_one(unsigned thread);
  template <class Condition>
  void wait_briefly(Condition condition, bool is_driver);
  void stop() noexcept;

  unsigned threads_;
  Heartbeat& heartbeat_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  size_t next_job_ = 0;  // The first job with an item that has not started.
  size_t phase_ = 0;
  unsigned sleepers_ = 0;

  // Copies of the state above, for threads that poll without the lock.
  std::atomic<bool> runnable_ = false;
  std::atomic<bool> all_started_ = true;
  std::atomic<size_t> depth_ = 0;
  std::atomic<bool> abandoning_ = false;
  std::atomic<bool> stopping_ = false;

  std::vector<std::thread> workers_;
};

}  // namespace noria
