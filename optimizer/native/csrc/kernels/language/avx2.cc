// AVX2 adds each pair of products in 16 bits, which unsigned 8-bit weights would overflow. Signed
// ones do not, once each has handed its sign to the input: 2 * 128 * 127 fits. Bounded weights
// stay in those lanes for a whole block. They wrap around on the way, but end on the true sum.
#include "kernels/language/avx2_set.h"

namespace fusewright {
namespace {

struct Avx2Set : Avx2Base {
  static constexpr int kTileRows = 6;
  static constexpr bool kHasSignedBytes = true, kHasShortLanes = true;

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
  struct Bounded : WideSums<Vectors> {
    using Shorts = Vectors::Shorts;
    INLINED static Shorts Begin(int32_t start) { return Shorts(Ints{} + start); }
    INLINED static Shorts Add(Shorts sums, Ints weights, Ints levels) {
      return AddInPlace(sums, Shorts(Pairs(weights, levels)));
    }
    INLINED static Floats End(Shorts sums, Floats scales) {
      return WideSums::End(Widen(Ints(sums)), scales);
    }
  };
  // Multiplications are what limits the kernel, and this takes 10 for a block of 32 instead of 11.
  struct BoundedInUnits : Bounded {
    using Words = Vectors::Words;
    static constexpr bool kHasUnits = true;
    INLINED static Words Scales(Words line, bool is_second, bool) {
      const Words high = (is_second ? line << 16 : line & 0xffff0000);
      return high | high >> 16;
    }
    INLINED static Floats End(Shorts sums, Words scales) {
      return ToFloats<Vectors>(Ints(_mm256_madd_epi16(__m256i(sums), __m256i(scales))));
    }
  };
};

}  // namespace

extern const LanguageKernels kAvx2Language = LanguageKernelsFor<Avx2Set>();

}  // namespace fusewright
