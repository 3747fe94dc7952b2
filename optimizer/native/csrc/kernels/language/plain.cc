// For any CPU: the compiler's own vectors. Two products of signed bytes fit in 16 bits.
#include "kernels/language/all_kernels.h"
#include "kernels/plain_vectors.h"

namespace fusewright {
namespace {

struct PlainSet {
  using Vectors = PlainVectors;
  using Ints = Vectors::Ints;
  static constexpr int kTileRows = 2, kTilePanels = 1, kRowPanels = 2;
  static constexpr int kQueryVectors = 2, kKeyRows = 4;
  static constexpr bool kHasSignedBytes = true, kHasShortLanes = false;

  struct Bytes : WideSums<Vectors> {
    static Ints Add(Ints sums, Ints weights, Ints levels) {
      using Shorts = Vectors::Shorts;
      using Words = Vectors::Words;
      const auto high = [](Ints bytes) { return Shorts(bytes) >> 8; };
      const auto low = [](Ints bytes) { return Shorts(Words(bytes) << 8) >> 8; };
      const auto pairs = Ints(low(weights) * low(levels) + high(weights) * high(levels));
      return sums + (Ints(Words(pairs) << 16) >> 16) + (pairs >> 16);
    }
  };

  static void StoreLowBytes(const Ints (&lanes)[4], int8_t* to) {
    for (size_t i = 0; i < kBlockStep; ++i) to[i] = static_cast<int8_t>(lanes[i / 4][i % 4]);
  }
};

}  // namespace

extern const LanguageKernels kPlainLanguage = LanguageKernelsFor<PlainSet>();

}  // namespace fusewright
