#include "harness.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

namespace fusewright::check {
namespace {

char current_case[400];
const char* current_set = "no set";
size_t cases = 0;

// Only calls what a signal handler may.
void ReportFailure(const char* reason) {
  const char* parts[] = {"FAILED on ", current_set, ": ", reason, "\n  in ", current_case, "\n"};
  for (const char* part : parts) {
    if (write(STDERR_FILENO, part, std::strlen(part)) < 0) return;
  }
}

}  // namespace

void BeginCase(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(current_case, sizeof current_case, format, arguments);
  va_end(arguments);
  current_set = "no set";
  ++cases;
}

size_t CasesBegun() { return cases; }

void ReportCrashes() {
  for (const int crash : {SIGSEGV, SIGBUS, SIGILL, SIGABRT}) {
    std::signal(crash, [](int number) {
      ReportFailure(number == SIGSEGV ? "touched a guard page, or other memory not its own"
                                      : "crashed");
      std::_Exit(1);
    });
  }
}

void Expect(bool holds, const char* otherwise) {
  if (holds) return;
  ReportFailure(otherwise);
  std::_Exit(1);
}

void ExpectNear(double actual, double expected, double tolerance, size_t index) {
  if (std::fabs(actual - expected) <= tolerance) return;
  char reason[120];
  std::snprintf(reason, sizeof reason, "element %zu is %.10g, not within %g of %.10g", index,
                actual, tolerance, expected);
  Expect(false, reason);
}

void ExpectLevel(uint8_t level, double steps, uint8_t zero_point, double tolerance, size_t index) {
  const double rounded = tolerance == 0 ? std::nearbyint(steps) : steps;
  const double expected = std::isnan(steps) ? 0 : std::clamp(rounded + zero_point, 0.0, 255.0);
  ExpectNear(level, expected, tolerance == 0 ? 0 : 0.5 + tolerance, index);
}

void ForEachSet(const Sets& sets, size_t bytes, Agreement agreement,
                const std::function<void(const InstructionSet&, void* output)>& run,
                const std::function<void(const GuardedBytes& output)>& verify) {
  const GuardedBytes plain(bytes);
  current_set = sets[0]->name;
  run(*sets[0], plain.data());
  verify(plain);
  for (size_t i = 1; i < sets.size(); ++i) {
    current_set = sets[i]->name;
    const GuardedBytes output(bytes);
    run(*sets[i], output.data());
    if (output == plain) continue;
    verify(output);
    Expect(agreement == Agreement::kWithinTolerance, "its bits differ from those of plain");
  }
}

int Between(int low, int high) {
  static uint64_t state = 1;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return low + static_cast<int>((state >> 32) * (high - low + 1) >> 32);
}

float Uniform(float low, float high) { return low + (high - low) * Between(0, 1 << 24) * 0x1p-24f; }

float AwkwardFloat() {
  if (OneIn(2)) return Between(-600, 600) / 2.0f;
  const float size = OneOf<float>({0, 1e-40f, 0.49999997f, 0.50000006f, 32767, 32768, 65536,
                                   0x1p31f, 0x1p32f, 3e38f, INFINITY, NAN, Uniform(0, 300)});
  return OneIn(2) ? size : -size;
}

GuardedBytes UniformFloats(size_t count, float low, float high) {
  return Guarded<float>(count, [=] { return Uniform(low, high); });
}

void InAnyOrder(size_t count, const Task& task) {
  // Not by chance, so that the cases are the same whichever sets run.
  if (cases % 3 != 0) {
    while (count > 0) task(--count);
    return;
  }
  std::thread threads[3];
  const size_t used = std::min(count, std::size(threads));
  for (size_t first = 0; first < used; ++first) {
    threads[first] = std::thread([&, first] {
      for (size_t i = first; i < count; i += used) task(i);
    });
  }
  for (size_t i = 0; i < used; ++i) threads[i].join();
}

}  // namespace fusewright::check
