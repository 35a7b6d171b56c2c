#include "memory/page_stream.h"

namespace noria {

void PageStream::resize(size_t window_bytes) {
  if (ring_.size() != windows * window_bytes) ring_ = Mapping(windows * window_bytes);
}

void PageStream::announce(const KvCache& sequence, size_t layer) {
  if (sequence.spilled(layer).empty()) return;
  if (ring_.size() == 0) throw std::logic_error("there is no room to read spilled KV into");
  const std::lock_guard lock(mutex_);
  const PagePool& pool = sequence.pool();
  sources_.push_back({&pool.file(), PagePool::stride(pool.layers()[layer]), sequence.spilled(layer)});
  start_reads();
}

KvWindow PageStream::lease() {
  std::unique_lock lock(mutex_);
  const Slot& slot = slots_.at(leased_ % windows);
  waiting_seconds_ +=
      wait_for_read(lock, arrived_, backend_, heartbeat_, [&] { return leased_ < started_ && slot.arrived; });
  if (slot.error) std::rethrow_exception(slot.error);
  ++leased_;
  KvWindow window = slot.window;
  lock.unlock();
  window.lease = std::shared_ptr<PageStream>(this, [](PageStream* stream) {
    const std::lock_guard releasing(stream->mutex_);
    ++stream->released_;
    stream->start_reads();
  });
  return window;
}

void PageStream::stop_reading() noexcept {
  const std::lock_guard lock(mutex_);
  sources_.clear();
}

void PageStream::forget() noexcept {
  const std::lock_guard lock(mutex_);
  started_ = leased_ = released_ = 0;
}

void PageStream::start_reads() {
  for (; !sources_.empty() && started_ < released_ + windows; ++started_) {
    Source& source = sources_.front();
    const SpilledPages& pages = source.left.front();
    Slot& slot = slots_.at(started_ % windows);
    std::byte* room = ring_.data() + started_ % windows * (ring_.size() / windows);
    slot = {{pages.first_page, pages.pages, room, source.stride, {}}, false, {}};
    const auto read = [this, &slot, file = source.file, offset = *pages.place] {
      const size_t bytes = slot.window.pages * slot.window.stride;
      std::exception_ptr error;
      try {
        file->stream(offset, bytes, slot.window.start);
      } catch (...) {
        error = std::current_exception();
      }
      const std::lock_guard lock(mutex_);
      slot.error = error;
      slot.arrived = true;
      arrived_.notify_one();
      return error ? 0 : bytes;
    };
    try {
      reader_.submit(read, Reader::Need::now);
    } catch (const std::bad_alloc&) {  // The end of a lease starts reads too, and cannot throw.
      slot.error = std::current_exception();
      slot.arrived = true;
      arrived_.notify_one();
    }
    source.left = source.left.subspan(1);
    if (source.left.empty()) sources_.pop_front();
  }
}

}  // namespace noria
