#include "kernels/dispatch.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace fusewright {

Pack PackPlain, PackAvx2;
Multiply MultiplyPlain, MultiplyAvx2;
Finish FinishPlain, FinishAvx2;

namespace {

// The best comes first.
constexpr InstructionSet kInstructionSets[] = {
#ifdef FUSEWRIGHT_X86
    {"avx2", [] { return __builtin_cpu_supports("avx2") != 0; }, PackAvx2, MultiplyAvx2,
     FinishAvx2},
#endif
    {"plain", [] { return true; }, PackPlain, MultiplyPlain, FinishPlain},
};

}  // namespace

const InstructionSet& SelectInstructionSet() {
  const char* setting = std::getenv("FUSEWRIGHT_ISA");
  const std::string forced = setting ? setting : "";
  std::string usable;
  for (const InstructionSet& set : kInstructionSets) {
    if (!set.is_supported()) continue;
    if (forced.empty() || forced == set.name) return set;
    usable += std::string(usable.empty() ? "" : ", ") + set.name;
  }
  throw std::invalid_argument("FUSEWRIGHT_ISA is '" + forced + "'; unset it, or choose from " +
                              usable);
}

}  // namespace fusewright
