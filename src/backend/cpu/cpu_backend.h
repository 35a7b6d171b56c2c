#pragma once

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "base/clock.h"

namespace noria::cpu {

// What each compute thread adds to the resident size: its scratch memory and its stack.
constexpr size_t thread_bytes = round_up(sizeof(Scratch), 512 * KiB) + 256 * KiB;

std::unique_ptr<Backend> make_backend(const Kernels& kernels, unsigned threads, Heartbeat& heartbeat);

}  // namespace noria::cpu
