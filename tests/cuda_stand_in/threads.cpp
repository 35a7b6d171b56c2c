// A kernel's blocks run one at a time and its threads as fibers, both starting anywhere and in either
// direction. A thread runs until its next barrier, so a missing barrier shows.

#include <ucontext.h>

#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>

#include "stand_in.h"

dim3 threadIdx;
dim3 blockIdx;
dim3 blockDim;

namespace {

constexpr size_t stack_bytes = size_t{64} << 10;

// After the first switch, jumps replace swapcontext, which makes a system call each time.
struct Fiber {
  std::unique_ptr<std::byte[]> stack{new std::byte[stack_bytes]};
  jmp_buf point{};
  bool finished = false;
};

std::deque<Fiber> fibers;
Fiber* current = nullptr;
jmp_buf scheduler;
const std::function<void()>* kernel = nullptr;

[[gnu::noinline]] void transfer(jmp_buf from, jmp_buf to) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

void fiber_main() {
  while (true) {
    transfer(current->point, scheduler);
    (*kernel)();
    current->finished = true;
  }
}

void add_fiber() {
  current = &fibers.emplace_back();
  ucontext_t context{};
  getcontext(&context);
  context.uc_stack.ss_sp = current->stack.get();
  context.uc_stack.ss_size = stack_bytes;
  makecontext(&context, fiber_main, 0);
  if (_setjmp(scheduler) == 0) setcontext(&context);
}

template <class Visit>
void in_some_order(size_t count, const Visit& visit) {
  const size_t start = stand_in::random()() % count;
  const bool backwards = stand_in::random()() % 2 == 0;
  for (size_t i = 0; i < count; ++i) visit((start + (backwards ? count - i : i)) % count);
}

void run_block() {
  for (size_t finished = 0; finished == 0;) {
    in_some_order(blockDim.x, [&](size_t thread) {
      threadIdx.x = static_cast<unsigned>(thread);
      current = &fibers[thread];
      current->finished = false;
      transfer(scheduler, current->point);
      finished += current->finished ? 1 : 0;
    });
    if (finished != 0 && finished != blockDim.x) {
      fputs("only some threads of a block reached __syncthreads\n", stderr);
      abort();
    }
  }
}

}  // namespace

void __syncthreads() { transfer(current->point, scheduler); }  // NOLINT(bugprone-reserved-identifier)

cudaError_t stand_in::launch(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  const size_t blocks = size_t{grid.x} * grid.y * grid.z;
  if (blocks == 0 || grid.y > 65535 || grid.z > 65535 || block.x > 1024 || block.y * block.z != 1) {
    return cudaErrorInvalidConfiguration;
  }
  return enqueue(config.stream, false, [=, thread = std::move(thread)] {
    while (fibers.size() < block.x) add_fiber();
    kernel = &thread;
    blockDim = block;
    in_some_order(blocks, [&](size_t index) {
      blockIdx = dim3(index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y);
      run_block();
    });
  });
}
