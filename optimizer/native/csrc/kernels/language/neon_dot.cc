// For ARM64 with dot products, which take both sides signed.
#include "kernels/language/neon_set.h"

namespace fusewright {
namespace {

INLINED int32x4_t AddQuads(int32x4_t sums, int8x16_t weights, int8x16_t levels) {
  return vdotq_s32(sums, weights, levels);
}

}  // namespace

extern const LanguageKernels kNeonDotLanguage = LanguageKernelsFor<NeonSet<AddQuads>>();

}  // namespace fusewright
