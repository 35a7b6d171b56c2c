#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace noria {

// A few threads that run reads in the order given, and sleep otherwise.
class Reader {
 public:
  // Enough to keep a disk's queue from running dry.
  static constexpr unsigned threads = 8;

  // Does the read and returns its size. It must not throw.
  using Read = std::function<size_t()>;

  // Reads that are needed now go before the others.
  enum class Need { now, later };

  struct Totals {
    size_t bytes = 0;
    double busy_seconds = 0;  // While at least one read was under way.
  };

  Reader();
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader();

  void submit(Read read, Need need);

  // Drops the reads that have not started and waits for the others.
  void cancel() noexcept;

  Totals totals() const;

 private:
  void work();
  void stop() noexcept;

  mutable std::mutex mutex_;
  std::condition_variable submitted_;
  std::condition_variable idle_;
  std::deque<Read> queue_;
  size_t needed_now_ = 0;
  unsigned reading_ = 0;
  double busy_since_ = 0;
  Totals totals_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace noria
