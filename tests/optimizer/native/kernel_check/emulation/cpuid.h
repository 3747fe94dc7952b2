// Tells dispatch.cc that the CPU has everything, since everything is emulated.
#pragma once

#define __builtin_cpu_supports(feature) true

inline int __get_cpuid_count(unsigned, unsigned, unsigned* eax, unsigned* ebx, unsigned* ecx,
                             unsigned* edx) {
  *eax = *ebx = *ecx = *edx = ~0u;
  return 1;
}
