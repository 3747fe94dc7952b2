// The static libstdc++ and libgcc of a recent Linux would ask for four names that only glibc 2.32
// to 2.35 have. These stand in for them, within this library alone, so that it loads from 2.18 on.
#include <cstdint>  // It says which C library this is.

#ifdef __GLIBC__
#if __GLIBC_PREREQ(2, 32)

#include <dlfcn.h>
#include <link.h>
#include <sched.h>

// Under names of our own, since the headers declare the real ones as exported.
#define STANDS_FOR(name) __asm__(#name) __attribute__((visibility("hidden")))

namespace fusewright {

extern char is_single_threaded STANDS_FOR(__libc_single_threaded);
char is_single_threaded = 0;

// Only its address is looked at, to learn that there may be threads.
void HasThreads() STANDS_FOR(__pthread_key_create);
void HasThreads() { __builtin_trap(); }

int RunOnce(int* state, void (*action)()) STANDS_FOR(pthread_once);
int RunOnce(int* state, void (*action)()) {
  enum { kNotBegun, kBegun, kDone };
  int expected = kNotBegun;
  if (__atomic_compare_exchange_n(state, &expected, kBegun, false, __ATOMIC_ACQUIRE,
                                  __ATOMIC_ACQUIRE)) {
    action();
    __atomic_store_n(state, kDone, __ATOMIC_RELEASE);
  }
  while (__atomic_load_n(state, __ATOMIC_ACQUIRE) != kDone) sched_yield();
  return 0;
}

#if __GLIBC_PREREQ(2, 35)
// The unwinder asks this for the table of frames of the code at an address, and reads nothing else.
int FindObject(void* address, dl_find_object* found) STANDS_FOR(_dl_find_object);
int FindObject(void* address, dl_find_object* found) {
  struct Search {
    uintptr_t address;
    void* frames;
  } search{reinterpret_cast<uintptr_t>(address), nullptr};
  const auto holds_it = [](dl_phdr_info* object, size_t, void* opaque) -> int {
    Search& own = *static_cast<Search*>(opaque);
    bool holds = false;
    own.frames = nullptr;
    for (int i = 0; i < object->dlpi_phnum; ++i) {
      const auto& segment = object->dlpi_phdr[i];
      const uintptr_t start = object->dlpi_addr + segment.p_vaddr;
      holds |= segment.p_type == PT_LOAD && own.address - start < segment.p_memsz;
      if (segment.p_type == PT_GNU_EH_FRAME) own.frames = reinterpret_cast<void*>(start);
    }
    return holds;
  };
  if (!dl_iterate_phdr(holds_it, &search)) return -1;
  *found = {};
  found->dlfo_eh_frame = search.frames;
  return 0;
}
#endif

}  // namespace fusewright

#endif
#endif
