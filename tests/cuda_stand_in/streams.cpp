// Work runs only when the host waits or polls, and then from the streams in a shuffled order.

#include <deque>
#include <list>
#include <memory>
#include <vector>

#include "stand_in.h"

namespace {

using Mark = std::shared_ptr<bool>;

struct Work {
  Mark awaited;
  bool is_copy = false;
  std::function<void()> run;
};

}  // namespace

struct StandInStream {
  std::deque<Work> queue;
};

struct StandInEvent {
  Mark mark = std::make_shared<bool>(true);
};

namespace {

std::list<StandInStream> streams;

void run_next(StandInStream& stream) {
  const Work work = std::move(stream.queue.front());
  stream.queue.pop_front();
  for (const StandInStream& other : streams) {
    const bool copying =
        &other != &stream && std::any_of(other.queue.begin(), other.queue.end(), std::mem_fn(&Work::is_copy));
    if (copying && work.run && !work.is_copy) ++stand_in::counters().overlapping_kernels;
  }
  if (work.run) work.run();
}

// One stream runs ahead for a while, as far as its events let it.
template <class Condition>
void run_until(const Condition& done) {
  if (done()) return;
  stand_in::open_device_memory(true);
  const auto ready = [](const StandInStream& stream) {
    return !stream.queue.empty() && (!stream.queue.front().awaited || *stream.queue.front().awaited);
  };
  while (!done() && std::any_of(streams.begin(), streams.end(), ready)) {
    StandInStream& stream =
        *std::next(streams.begin(), static_cast<ptrdiff_t>(stand_in::random()() % streams.size()));
    for (size_t burst = stand_in::random()() % 24; burst > 0 && ready(stream) && !done(); --burst)
      run_next(stream);
  }
  stand_in::open_device_memory(false);
}

cudaError_t add(cudaStream_t stream, Work work) {
  if (!stand_in::call_works()) return cudaErrorLaunchFailure;
  stream->queue.push_back(std::move(work));
  return cudaSuccess;
}

}  // namespace

cudaError_t stand_in::enqueue(cudaStream_t stream, bool is_copy, std::function<void()> work) {
  return add(stream, {nullptr, is_copy, std::move(work)});
}

void stand_in::wait_for_device() {
  ++counters().device_wide_waits;
  for (StandInStream& stream : streams) cudaStreamSynchronize(&stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = &streams.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  streams.remove_if([stream](const StandInStream& known) { return &known == stream; });
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  run_until([stream] { return stream->queue.empty(); });
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return add(stream, {event->mark, false, {}});
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new StandInEvent;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->mark = std::make_shared<bool>(false);
  return add(stream, {nullptr, false, [mark = event->mark] { *mark = true; }});
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (stand_in::random()() % 8 == 0) run_until([event] { return *event->mark; });
  return *event->mark ? cudaSuccess : cudaErrorNotReady;
}
