#pragma once

#include <chrono>
#include <functional>

namespace noria {

// Seconds since an arbitrary moment.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Lets the thread that drives a pass report progress, and be interrupted, however long one step takes.
// Whatever waits or computes on that thread calls `beat`, which may throw whatever the listener throws.
class Heartbeat {
 public:
  static constexpr std::chrono::milliseconds period{50};

  void listen(std::function<void()> listener) { listener_ = std::move(listener); }

  void beat() {
    if (!listener_ || now() < due_) return;
    due_ = now() + std::chrono::duration<double>(period).count();
    listener_();
  }

 private:
  std::function<void()> listener_;
  double due_ = 0;
};

}  // namespace noria
