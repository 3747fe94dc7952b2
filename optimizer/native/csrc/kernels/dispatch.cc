#include "kernels/dispatch.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

#if defined(FUSEWRIGHT_AVX_VNNI)
#include <cpuid.h>
#elif defined(FUSEWRIGHT_NEON_DOT) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace fusewright {

Multiply MultiplyPlain, MultiplyAvx2, MultiplyAvxVnni, MultiplyAvx512Vnni, MultiplyNeon,
    MultiplyNeonDot;
Multiply MultiplyPairsPlain, MultiplyPairsAvx2, MultiplyPairsAvxVnni, MultiplyPairsAvx512Vnni,
    MultiplyPairsNeon;
extern const VectorKernels kPlainKernels, kAvx2Kernels, kAvx512Kernels, kNeonKernels;
extern const LanguageKernels kPlainLanguage, kAvx2Language, kAvxVnniLanguage, kAvx512Language,
    kNeonLanguage, kNeonDotLanguage;
extern const ByteKernels kAvxVnniByteKernels, kAvx512ByteKernels;

namespace {

bool Always() { return true; }

// __builtin_cpu_supports also asks whether the operating system has enabled the registers.
#ifdef FUSEWRIGHT_AVX2
bool HasAvx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
#endif

#ifdef FUSEWRIGHT_AVX512_VNNI
bool HasAvx512Vnni() {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512vnni");
}
#endif

#ifdef FUSEWRIGHT_AVX_VNNI
// Some compilers have the instruction and no name to ask by. Its registers are those of AVX2.
bool HasAvxVnni() {
  constexpr unsigned kLeaf = 7, kSubleaf = 1, kBit = 1 << 4;
  unsigned eax, ebx, ecx, edx;
  return HasAvx2() && __get_cpuid_count(kLeaf, 0, &eax, &ebx, &ecx, &edx) && eax >= kSubleaf &&
         __get_cpuid_count(kLeaf, kSubleaf, &eax, &ebx, &ecx, &edx) && (eax & kBit);
}
#endif

#ifdef FUSEWRIGHT_NEON_DOT
bool HasNeonDot() {
#if defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__ARM_FEATURE_DOTPROD)
  return true;  // The whole build assumes it, as on Apple's CPUs.
#else
  return false;
#endif
}
#endif

constexpr InstructionSet kInstructionSets[] = {
#ifdef FUSEWRIGHT_AVX512_VNNI
    {"avx512_vnni", HasAvx512Vnni, PackQuads, MultiplyAvx512Vnni, MultiplyPairsAvx512Vnni,
     kAvx512Kernels, kAvx512Language, &kAvx512ByteKernels},
#endif
#ifdef FUSEWRIGHT_AVX_VNNI
    {"avx_vnni", HasAvxVnni, PackQuads, MultiplyAvxVnni, MultiplyPairsAvxVnni, kAvx2Kernels,
     kAvxVnniLanguage, &kAvxVnniByteKernels},
#endif
#ifdef FUSEWRIGHT_AVX2
    {"avx2", HasAvx2, PackAvx2, MultiplyAvx2, MultiplyPairsAvx2, kAvx2Kernels, kAvx2Language},
#endif
#ifdef FUSEWRIGHT_NEON_DOT
    {"neon_dot", HasNeonDot, PackQuads, MultiplyNeonDot, MultiplyPairsNeon, kNeonKernels,
     kNeonDotLanguage, nullptr, 128},
#endif
#ifdef FUSEWRIGHT_NEON
    {"neon", Always, PackBytes, MultiplyNeon, MultiplyPairsNeon, kNeonKernels, kNeonLanguage},
#endif
    {"plain", Always, PackBytes, MultiplyPlain, MultiplyPairsPlain, kPlainKernels, kPlainLanguage},
};

std::vector<const InstructionSet*> SupportedInstructionSets() {
  std::vector<const InstructionSet*> sets;
  for (const InstructionSet& set : kInstructionSets) {
    if (set.is_supported()) sets.push_back(&set);
  }
  return sets;
}

}  // namespace

std::vector<const InstructionSet*> CompiledInstructionSets() {
  std::vector<const InstructionSet*> sets;
  for (const InstructionSet& set : kInstructionSets) sets.push_back(&set);
  return sets;
}

const InstructionSet& SelectInstructionSet() {
  // Asked once: in a virtual machine, cpuid traps, and every node of a model comes here.
  static const std::vector<const InstructionSet*> supported = SupportedInstructionSets();
  const char* setting = std::getenv("FUSEWRIGHT_ISA");
  const std::string forced = setting ? setting : "";
  std::string usable;
  for (const InstructionSet* set : supported) {
    if (forced.empty() || forced == set->name) return *set;
    usable += std::string(usable.empty() ? "" : ", ") + set->name;
  }
  throw std::invalid_argument("FUSEWRIGHT_ISA is '" + forced + "'; unset it, or choose from " +
                              usable);
}

}  // namespace fusewright
