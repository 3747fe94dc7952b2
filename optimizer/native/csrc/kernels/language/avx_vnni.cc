// A tile is 6 rows of a panel: 12 registers of sums, 2 of weights and one of input.
#include "kernels/avx_vnni_vectors.h"
#include "kernels/language/avx2_set.h"

namespace fusewright {
namespace {

struct AvxVnniSet : Avx2Base {
  static constexpr int kTileRows = 6;
  static constexpr bool kHasSignedBytes = false, kHasShortLanes = false;

  struct Bytes : WideSums<Vectors> {
    INLINED static Ints Add(Ints sums, Ints weights, Ints levels) {
      return AvxVnniVectors::AddBytes(sums, weights, levels);
    }
  };
};

}  // namespace

extern const LanguageKernels kAvxVnniLanguage = LanguageKernelsFor<AvxVnniSet>();

}  // namespace fusewright
