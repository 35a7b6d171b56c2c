#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <iostream>
#include <memory>

#include "base/fail.h"
#include "base/os.h"

// Checked calls and owned handles over the CUDA runtime.
namespace noria::cuda {

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, so that a later call does not report it again.
  fail("CUDA failed to ", action, ": ", cudaGetErrorString(status));
}

// For destructors. At exit the runtime may be gone, and has then freed everything itself.
inline void check_quietly(cudaError_t status, const char* action) noexcept {
  if (status == cudaSuccess || status == cudaErrorCudartUnloading) return;
  cudaGetLastError();
  std::cerr << "noria: CUDA failed to " << action << ": " << cudaGetErrorString(status) << '\n';
}

// Each host thread has its own current card, and any thread may drive a pass.
inline void select(int card) { check(cudaSetDevice(card), "select the card"); }

inline void select_quietly(int card) noexcept { check_quietly(cudaSetDevice(card), "select the card"); }

// The memory stays pinned while the result lives. A refusal gives null and is no error: the driver then
// copies through pinned buffers of its own.
inline std::shared_ptr<void> pin(int card, std::byte* start, size_t bytes) {
  static std::atomic<size_t> pinned_bytes = 0;
  if (pinned_bytes + bytes > os::pinnable_bytes()) return nullptr;
  select(card);
  if (cudaHostRegister(start, bytes, cudaHostRegisterDefault) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  pinned_bytes += bytes;
  return {start, [card, bytes](void* pinned) {
            select_quietly(card);
            check_quietly(cudaHostUnregister(pinned), "unpin memory");
            pinned_bytes -= bytes;
          }};
}

class Stream {
 public:
  explicit Stream(int card) : card_(card) {
    select(card);
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream");
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() {
    select_quietly(card_);
    check_quietly(cudaStreamDestroy(stream_), "destroy a stream");
  }

  int card() const { return card_; }

  cudaStream_t get() const {
    select(card_);
    return stream_;
  }

  // Either side may be on the card or on the host. Unpinned host memory is free again when this returns.
  void copy(void* destination, const void* source, size_t bytes) const {
    check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, get()), "copy memory");
  }

  void clear(void* address, size_t bytes) const {
    check(cudaMemsetAsync(address, 0, bytes, get()), "clear memory");
  }
  void synchronize() const { check(cudaStreamSynchronize(get()), "finish its work"); }
  void synchronize_quietly() const noexcept {
    select_quietly(card_);
    check_quietly(cudaStreamSynchronize(stream_), "finish its work");
  }

 private:
  int card_;
  cudaStream_t stream_ = nullptr;
};

// A point in a stream. One that was never recorded counts as reached.
class Event {
 public:
  Event() { check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "create an event"); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() { check_quietly(cudaEventDestroy(event_), "destroy an event"); }

  void record(const Stream& stream) { check(cudaEventRecord(event_, stream.get()), "record an event"); }

  // What is queued on `stream` from now on waits for this point. The host does not.
  void hold(const Stream& stream) const {
    check(cudaStreamWaitEvent(stream.get(), event_, 0), "order two streams");
  }

  bool reached() const {
    const cudaError_t status = cudaEventQuery(event_);
    if (status != cudaErrorNotReady) check(status, "finish its work");
    return status == cudaSuccess;
  }

 private:
  cudaEvent_t event_ = nullptr;
};

}  // namespace noria::cuda
