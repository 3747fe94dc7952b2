// What every sweep shares: the case in hand, failing, chance, and threads.
#pragma once

#include <functional>
#include <initializer_list>
#include <vector>

#include "guarded.h"
#include "kernels/dispatch.h"
#include "kernels/parallel.h"

namespace fusewright::check {

// `plain` comes first.
using Sets = std::vector<const InstructionSet*>;

// Every count up to one past a panel, and those around two, four and five panels.
inline constexpr size_t kChannelCounts[] = {1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13,
                                            14, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 80};

// Names the next case, for the report of a failure or a crash.
[[gnu::format(printf, 1, 2)]] void BeginCase(const char* format, ...);
size_t CasesBegun();
void ReportCrashes();

// These end the program at the first failure.
void Expect(bool holds, const char* otherwise);
void ExpectNear(double actual, double expected, double tolerance, size_t index);
// The level must be nearest to some value within `tolerance` of `steps`.
void ExpectLevel(uint8_t level, double steps, uint8_t zero_point, double tolerance, size_t index);

enum class Agreement { kBitForBit, kWithinTolerance };

// Has each set write `bytes` of output, and verifies them. Where all must agree bit for bit, it
// verifies those of `plain`, and compares the others with them.
void ForEachSet(const Sets& sets, size_t bytes, Agreement agreement,
                const std::function<void(const InstructionSet&, void* output)>& run,
                const std::function<void(const GuardedBytes& output)>& verify);

// The same numbers on every run. Both ends are included.
int Between(int low, int high);
float Uniform(float low, float high);
inline bool OneIn(int count) { return Between(1, count) == 1; }

template <typename T>
T OneOf(std::initializer_list<T> choices) {
  return choices.begin()[Between(0, choices.size() - 1)];
}

inline uint8_t AnyLevel() { return Between(0, 255); }
inline uint8_t AnyZeroPoint() { return OneOf<uint8_t>({0, 128, 255, AnyLevel()}); }
// Mostly what is hard to round: ties, the edges of each integer type, infinities and NaN.
float AwkwardFloat();
GuardedBytes UniformFloats(size_t count, float low, float high);

// A ParallelFor. It runs the tasks either backwards on this thread, whose scratch memory holds what
// earlier cases left, or on new threads, whose scratch memory is no larger than was asked for.
void InAnyOrder(size_t count, const Task& task);

}  // namespace fusewright::check
