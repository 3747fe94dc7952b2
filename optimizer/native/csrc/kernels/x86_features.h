// What this CPU can run. Under Zig, __builtin_cpu_supports is a stub that denies everything.
#pragma once

#include <cpuid.h>

namespace fusewright::x86 {

struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  explicit Leaf(unsigned leaf, unsigned subleaf = 0) {
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  }
};

inline bool HasAll(unsigned given, unsigned wanted) { return (given & wanted) == wanted; }

// Whether the operating system saves these registers when it switches threads.
inline bool SavesRegisters(unsigned wanted) {
  if (!HasAll(Leaf(1).ecx, bit_OSXSAVE)) return false;
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return HasAll(low, wanted);
}

inline bool HasAvx2() {
  constexpr unsigned kXmmAndYmm = 0x06;
  return SavesRegisters(kXmmAndYmm) && HasAll(Leaf(1).ecx, bit_AVX | bit_FMA) &&
         HasAll(Leaf(7).ebx, bit_AVX2);
}

inline bool HasAvxVnni() {
  constexpr unsigned kAvxVnni = 1 << 4;  // Older headers have no name for it.
  return HasAvx2() && Leaf(7).eax >= 1 && HasAll(Leaf(7, 1).eax, kAvxVnni);
}

inline bool HasAvx512Vnni() {
  constexpr unsigned kMasksAndZmm = 0xe0;
  const Leaf features(7);
  return HasAvx2() && SavesRegisters(kMasksAndZmm) && HasAll(features.ecx, bit_AVX512VNNI) &&
         HasAll(features.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
}

}  // namespace fusewright::x86
