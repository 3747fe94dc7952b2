#include "block.h"

#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <optional>

#include "shared_memory.h"
#include "warp.h"

namespace emulator {

Index thread_index, block_index, block_size;

namespace {

constexpr unsigned kMostThreads = 1024, kStackBytes = 256 * 1024;

enum class Stop { kEnd, kBarrier, kLoadMatrices, kMma16x8x32, kMma8x8x16 };

using Context = void* [5];

struct Fiber {
  Context context;
  Stop stop;
  void* stack;
};

Context scheduler;
Fiber fibers[kMostThreads];
Operands operands[kMostThreads];
std::optional<SharedMemory> shared;
void (*current_kernel)(const void*);
const void* current_arguments;

// swapcontext makes a system call, and an mma takes 64 switches. So it only starts a fiber.
[[gnu::noinline]] void Jump(Context to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void Switch(Context from, Context to) {
  if (!__builtin_setjmp(from)) Jump(to);
}

void StopAt(Stop stop, const Operands& given = {}) {
  operands[thread_index.x] = given;
  fibers[thread_index.x].stop = stop;
  Switch(fibers[thread_index.x].context, scheduler);
}

void RunKernels() {
  while (true) {
    current_kernel(current_arguments);
    StopAt(Stop::kEnd);
  }
}

[[gnu::noinline]] void Start(Fiber& fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack = std::malloc(kStackBytes);
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, RunKernels, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

Stop Resume(unsigned thread) {
  thread_index.x = thread;
  Fiber& fiber = fibers[thread];
  fiber.stack ? Switch(scheduler, fiber.context) : Start(fiber);
  return fiber.stop;
}

// Up to its next barrier, or its end.
Stop RunWarp(unsigned first) {
  while (true) {
    const Stop stop = Resume(first);
    for (unsigned lane = 1; lane < kLanes; ++lane) {
      if (Resume(first + lane) != stop) Fail("a warp diverges at an instruction for all its lanes");
    }
    if (stop == Stop::kLoadMatrices) {
      ExecuteLoadMatrices(operands + first, *shared);
    } else if (stop == Stop::kMma16x8x32) {
      ExecuteMma16x8x32(operands + first);
    } else if (stop == Stop::kMma8x8x16) {
      ExecuteMma8x8x16(operands + first);
    } else {
      return stop;
    }
  }
}

SharedMemory::Chunk ChunkOf(const unsigned* words) {
  return {words[0], words[1], words[2], words[3]};
}

}  // namespace

void Fail(const char* fault) {
  std::fprintf(stderr, "%s, in block %u\n", fault, block_index.x);
  std::_Exit(1);
}

void RunBlock(void (*kernel)(const void*), const void* arguments) {
  if (!block_size.x || block_size.x > kMostThreads || block_size.x % kLanes) {
    Fail("a block must be from 1 to 32 whole warps");
  }
  current_kernel = kernel;
  current_arguments = arguments;
  shared.emplace(block_size.x);
  for (Stop stop = Stop::kBarrier; stop == Stop::kBarrier; shared->PassBarrier()) {
    stop = RunWarp(0);
    for (unsigned first = kLanes; first < block_size.x; first += kLanes) {
      if (RunWarp(first) != stop) Fail("only some warps reach a barrier");
    }
  }
  shared->CheckNothingUnderWay();
}

unsigned DeclareSharedMemory(unsigned bytes) { return shared->Declare(bytes); }

void StoreShared(unsigned address, const unsigned* words) {
  shared->Store(address, ChunkOf(words));
}

void CopyAsync(unsigned address, const unsigned* words) {
  shared->StartCopy(thread_index.x, address, ChunkOf(words));
}

void CommitCopies() { shared->CommitCopies(thread_index.x); }
void AwaitCopies(unsigned groups) { shared->AwaitCopies(thread_index.x, groups); }
void Barrier() { StopAt(Stop::kBarrier); }

void LoadMatrices(unsigned* to, unsigned row_address) {
  StopAt(Stop::kLoadMatrices, {to, row_address, nullptr, nullptr, nullptr});
}

void Mma16x8x32(int* sums, const unsigned* levels, const unsigned* weights) {
  StopAt(Stop::kMma16x8x32, {nullptr, 0, sums, levels, weights});
}

void Mma8x8x16(int* sums, const unsigned* levels, const unsigned* weights) {
  StopAt(Stop::kMma8x8x16, {nullptr, 0, sums, levels, weights});
}

}  // namespace emulator
