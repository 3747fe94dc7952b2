// op_fuzz [CASES [FIRST_SEED]]
// Gives every op so many random nodes, on each instruction set in turn. A node must run, or be
// refused with a message, in bounded time and memory. The sanitizers judge the rest.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "cases.h"
#include "kernels/dispatch.h"

// No tensor here has over 128 KiB, so a far larger allocation follows from a size that was never
// checked. Aborts bring a sanitizer's finding to the handler below.
extern "C" const char* __asan_default_options() {
  return "max_allocation_size_mb=64:abort_on_error=1:handle_abort=0";
}
extern "C" const char* __ubsan_default_options() { return "print_stacktrace=1:abort_on_error=1"; }

namespace fusewright::fuzz {
namespace {

constexpr unsigned kSecondsForOneNode = 30;

const Case* current;
uint64_t current_seed;

[[noreturn]] void Fail(const char* problem) {
  std::fprintf(stderr, "FAILED: %s, at seed %llu: %s\n", problem,
               static_cast<unsigned long long>(current_seed),
               current ? Describe(*current).c_str() : "");
  _exit(1);
}

// The standard library's own words, such as "std::bad_alloc", tell a user nothing.
bool IsClear(const std::string& error) {
  return error.find("std::") == std::string::npos && error.find("vector") == std::string::npos;
}

int Main(uint64_t count, uint64_t first_seed) {
  std::signal(SIGABRT, [](int) { Fail("a crash"); });
  std::signal(SIGALRM, [](int) { Fail("a hang"); });
  std::vector<const char*> sets;
  for (const InstructionSet* set : CompiledInstructionSets()) {
    if (set->is_supported()) sets.push_back(set->name);
  }
  const auto ops = LoadOps();
  if (ops.empty()) Fail("the library has no ops");
  for (const auto& [name, op] : ops) {
    if (name.find('_') != std::string::npos) continue;  // Another name for the same kernel.
    size_t refused = 0;
    for (current_seed = first_seed; current_seed < first_seed + count; ++current_seed) {
      setenv("FUSEWRIGHT_ISA", sets[current_seed % sets.size()], 1);
      const Case node = MakeCase(op, current_seed);
      current = &node;
      alarm(kSecondsForOneNode);
      const auto error = Run(node);
      if (error && !IsClear(*error)) Fail(error->c_str());
      refused += error.has_value();
      current = nullptr;
    }
    std::printf("%-32s %6zu ran %6zu refused\n", name.c_str(), count - refused, refused);
    std::fflush(stdout);
    if (count >= 100 && count - refused < count / 5) Fail("too few nodes reached the kernel");
  }
  return 0;
}

}  // namespace
}  // namespace fusewright::fuzz

int main(int argc, char** argv) {
  return fusewright::fuzz::Main(argc > 1 ? std::atoll(argv[1]) : 2000,
                                argc > 2 ? std::atoll(argv[2]) : 0);
}
