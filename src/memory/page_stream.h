#pragma once

#include <array>
#include <deque>
#include <exception>

#include "base/mapping.h"
#include "memory/kv_cache.h"
#include "memory/reader.h"
#include "memory/waiting.h"

namespace noria {

// Lends out spilled KV in the order announced, reading a few windows ahead. One thread makes all calls; any
// thread may drop a lease.
class PageStream {
 public:
  static constexpr size_t windows = 4;

  PageStream(Backend& backend, Reader& reader, Heartbeat& heartbeat)
      : backend_(backend), reader_(reader), heartbeat_(heartbeat) {}

  // Call between passes.
  void resize(size_t window_bytes);

  // Says that this layer's spilled pages are needed after those already announced.
  void announce(const KvCache& sequence, size_t layer);

  // Waits for the next window.
  KvWindow lease();

  double waiting_seconds() const { return waiting_seconds_; }

 private:
  friend class WeightStore;

  struct Source {
    const File* file = nullptr;
    size_t stride = 0;
    std::span<const SpilledPages> left;
  };

  struct Slot {
    KvWindow window;
    bool arrived = false;
    std::exception_ptr error;
  };

  void stop_reading() noexcept;
  void forget() noexcept;
  void start_reads();

  Backend& backend_;
  Reader& reader_;
  Heartbeat& heartbeat_;
  Mapping ring_;
  double waiting_seconds_ = 0;

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Source> sources_;
  std::array<Slot, windows> slots_;
  size_t started_ = 0;
  size_t leased_ = 0;
  size_t released_ = 0;  // Windows are used one after the other, so they come back in order.
};

}  // namespace noria
