#include "kernels/scratch.h"

#include "kernels/buffer.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace fusewright {

struct Scratch::Stack {
  std::vector<Buffer> buffers;
  size_t lent = 0;
};

Scratch::Stack& Scratch::OfThisThread() {
  thread_local Stack stack;
  return stack;
}

Scratch::Scratch() : stack_(OfThisThread()), lent_before_(stack_.lent) {}

Scratch::~Scratch() { stack_.lent = lent_before_; }

void* Scratch::TakeBytes(size_t bytes) {
  if (stack_.lent == stack_.buffers.size()) stack_.buffers.emplace_back();
  Buffer& buffer = stack_.buffers[stack_.lent++];
  void* memory = Reserve<uint8_t>(buffer, bytes);
#ifdef __SANITIZE_ADDRESS__
  // The room that an earlier, larger request left would hide an overrun.
  ASAN_POISON_MEMORY_REGION(memory, buffer.size() * sizeof(CacheLine));
  ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
#endif
  return memory;
}

}  // namespace fusewright
