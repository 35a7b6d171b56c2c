#pragma once

#include <condition_variable>
#include <mutex>

#include "backend/backend.h"
#include "base/clock.h"

namespace noria {

// Waits for a read, helping the back end meanwhile. Returns the seconds for which there was nothing to
// compute.
template <class Condition>
double wait_for_read(std::unique_lock<std::mutex>& lock, std::condition_variable& arrived, Backend& backend,
                     Heartbeat& heartbeat, const Condition& has_arrived) {
  double idle_seconds = 0;
  while (!has_arrived()) {
    lock.unlock();
    heartbeat.beat();
    const bool helped = backend.help();
    lock.lock();
    if (helped) continue;
    const double start = now();
    arrived.wait_for(lock, Heartbeat::period, has_arrived);
    idle_seconds += now() - start;
  }
  return idle_seconds;
}

}  // namespace noria
