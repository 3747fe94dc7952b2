// The emulated device's process. emulation.py sends it requests of five numbers, some with data
// after them, and each gets one number back, perhaps with data.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "block.h"

namespace {

enum Request : uint64_t { kAllocate, kWrite, kDownload, kFree, kLoad, kLaunch };

constexpr size_t kAlignment = 256;  // As cudaMalloc's.

void Receive(void* to, size_t bytes) {
  if (std::fread(to, 1, bytes, stdin) != bytes) std::_Exit(0);
}

void* Allocate(size_t bytes) {
  void* buffer;
  if (posix_memalign(&buffer, kAlignment, bytes)) emulator::Fail("out of memory");
  return buffer;
}

void Reply(const void* address, size_t bytes = 0) {
  const uint64_t number = reinterpret_cast<uintptr_t>(address);
  std::fwrite(&number, sizeof number, 1, stdout);
  if (bytes) std::fwrite(address, 1, bytes, stdout);
  std::fflush(stdout);
}

void* Load(size_t path_bytes) {
  std::string path(path_bytes, 0);
  Receive(path.data(), path_bytes);
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (!library) emulator::Fail(dlerror());
  return dlsym(library, "RunThread");
}

void Launch(void* kernel, size_t argument_bytes, uint64_t blocks, uint64_t threads) {
  void* arguments = Allocate(argument_bytes);
  Receive(arguments, argument_bytes);
  emulator::block_size.x = threads;
  for (unsigned& block = emulator::block_index.x = 0; block < blocks; ++block) {
    emulator::RunBlock(reinterpret_cast<void (*)(const void*)>(kernel), arguments);
  }
  std::free(arguments);
}

}  // namespace

int main() {
  while (true) {
    struct {
      uint64_t request, address, bytes, blocks, threads;
    } given;
    Receive(&given, sizeof given);
    void* address = reinterpret_cast<void*>(given.address);
    if (given.request == kAllocate) address = Allocate(given.bytes);
    if (given.request == kWrite) Receive(address, given.bytes);
    if (given.request == kLoad) address = Load(given.bytes);
    if (given.request == kLaunch) Launch(address, given.bytes, given.blocks, given.threads);
    Reply(address, given.request == kDownload ? given.bytes : 0);
    if (given.request == kFree) std::free(address);
  }
}
