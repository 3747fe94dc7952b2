#include "kernels/dispatch.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

#if defined(FUSEWRIGHT_AVX2)
#include "kernels/x86_features.h"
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
    {"avx512_vnni", x86::HasAvx512Vnni, PackQuads, MultiplyAvx512Vnni, MultiplyPairsAvx512Vnni,
     kAvx512Kernels, kAvx512Language, &kAvx512ByteKernels},
#endif
#ifdef FUSEWRIGHT_AVX_VNNI
    {"avx_vnni", x86::HasAvxVnni, PackQuads, MultiplyAvxVnni, MultiplyPairsAvxVnni, kAvx2Kernels,
     kAvxVnniLanguage, &kAvxVnniByteKernels},
#endif
#ifdef FUSEWRIGHT_AVX2
    {"avx2", x86::HasAvx2, PackAvx2, MultiplyAvx2, MultiplyPairsAvx2, kAvx2Kernels, kAvx2Language},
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
