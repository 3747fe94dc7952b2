// For any ARM64. Two products of signed bytes fit in 16 bits.
#include "kernels/language/neon_set.h"

namespace fusewright {
namespace {

INLINED int32x4_t AddQuads(int32x4_t sums, int8x16_t weights, int8x16_t levels) {
  const int16x8_t low = vmull_s8(vget_low_s8(weights), vget_low_s8(levels));
  return vpadalq_s16(sums, vpaddq_s16(low, vmull_high_s8(weights, levels)));
}

}  // namespace

extern const LanguageKernels kNeonLanguage = LanguageKernelsFor<NeonSet<AddQuads>>();

}  // namespace fusewright
