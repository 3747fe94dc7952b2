// A tile is 6 rows of four panels: 24 registers of sums, with 10 loads for 24 multiplies.
#include "kernels/avx512_vectors.h"
#include "kernels/language/all_kernels.h"

namespace fusewright {
namespace {

struct Avx512Set {
  using Vectors = Avx512Vectors;
  using Ints = Vectors::Ints;
  static constexpr int kTileRows = 6, kTilePanels = 4, kRowPanels = kStreams;
  static constexpr int kQueryVectors = 3, kKeyRows = 8;
  static constexpr bool kHasSignedBytes = false, kHasShortLanes = false;

  struct Bytes : WideSums<Vectors> {
    INLINED static Ints Add(Ints sums, Ints weights, Ints levels) {
      return Vectors::AddBytes(sums, weights, levels);
    }
  };

  INLINED static void StoreLowBytes(const Ints (&lanes)[1], int8_t* to) {
    Store(_mm512_cvtepi32_epi8(__m512i(lanes[0])), to);
  }
};

}  // namespace

extern const LanguageKernels kAvx512Language = LanguageKernelsFor<Avx512Set>();

}  // namespace fusewright
