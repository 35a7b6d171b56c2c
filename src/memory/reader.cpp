#include "memory/reader.h"

#include <system_error>

#include "base/clock.h"
#include "base/fail.h"

namespace noria {

Reader::Reader() {
  try {
    for (unsigned i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start the reading threads: ", error.what());
  } catch (...) {
    stop();
    throw;
  }
}

Reader::~Reader() { stop(); }

void Reader::submit(Read read, Need need) {
  {
    const std::lock_guard lock(mutex_);
    const size_t place = need == Need::now ? needed_now_ : queue_.size();
    queue_.insert(queue_.begin() + static_cast<ptrdiff_t>(place), std::move(read));
    needed_now_ += need == Need::now ? 1 : 0;
  }
  submitted_.notify_one();
}

void Reader::cancel() noexcept {
  std::unique_lock lock(mutex_);
  queue_.clear();
  needed_now_ = 0;
  idle_.wait(lock, [this] { return reading_ == 0; });
}

Reader::Totals Reader::totals() const {
  const std::lock_guard lock(mutex_);
  return {totals_.bytes, totals_.busy_seconds + (reading_ > 0 ? now() - busy_since_ : 0)};
}

void Reader::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    submitted_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const Read read = std::move(queue_.front());
    queue_.pop_front();
    needed_now_ -= needed_now_ > 0 ? 1 : 0;
    if (reading_++ == 0) busy_since_ = now();
    lock.unlock();
    const size_t bytes = read();
    lock.lock();
    totals_.bytes += bytes;
    if (--reading_ > 0) continue;
    totals_.busy_seconds += now() - busy_since_;
    idle_.notify_all();
  }
}

void Reader::stop() noexcept {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  submitted_.notify_all();
  for (auto& thread : threads_) thread.join();
}

}  // namespace noria
