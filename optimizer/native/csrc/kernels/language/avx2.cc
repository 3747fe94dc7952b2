// AVX2 adds each pair of products in 16 bits, which unsigned 8-bit weights would overflow. Signed
// ones do not, once each has handed its sign to the input: 2 * 128 * 127 fits. Bounded weights
// stay in those lanes for a whole block. They wrap around on the way, but end on the true sum.
#include "kernels/language/avx2_set.h"

namespace fusewright {
namespace {

struct Avx2Set : Avx2Base {
  static constexpr int kTileRows = 5;
  static constexpr bool kHasSignedBytes = true;

  INLINED static Ints Pairs(Ints weights, Ints levels) {
    return Ints(_mm256_maddubs_epi16(__m256i(weights), __m256i(levels)));
  }
  INLINED static Ints Widen(Ints pairs) {
    return Ints(_mm256_madd_epi16(__m256i(pairs), _mm256_set1_epi16(1)));
  }

  struct Small : WideSums<Vectors> {
    INLINED static Ints Add(Ints sums, Ints weights, Ints levels) {
      return AddInPlace(sums, Widen(Pairs(weights, levels)));
    }
  };
  struct Bytes : WideSums<Vectors> {
    INLINED static Ints Add(Ints sums, Ints weights, Ints levels) {
      return Small::Add(sums, Ints(_mm256_abs_epi8(__m256i(weights))),
                        Ints(_mm256_sign_epi8(__m256i(levels), __m256i(weights))));
    }
  };
  struct Bounded {
    using Shorts = Vectors::Shorts;
    INLINED static Shorts Begin(int32_t start) { return Shorts(Ints{} + start); }
    INLINED static Shorts Add(Shorts sums, Ints weights, Ints levels) {
      return AddInPlace(sums, Shorts(Pairs(weights, levels)));
    }
    INLINED static Ints End(Shorts sums) { return Widen(Ints(sums)); }
  };
};

}  // namespace

extern const LanguageKernels kAvx2Language = LanguageKernelsFor<Avx2Set>();

}  // namespace fusewright
