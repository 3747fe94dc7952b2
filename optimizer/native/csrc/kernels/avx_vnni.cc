// The AVX-VNNI microkernels. A tile is up to 6 rows of a panel: 12 registers of sums, 2 of weights
// and one of input. What multiplies no integers is AVX2's.
#include "kernels/avx2_vectors.h"
#include "kernels/quad_tiles.h"

namespace fusewright {
namespace {

struct AvxVnniVectors : Avx2Vectors {
  INLINED static Ints AddBytes(Ints sums, Ints levels, Ints weights) {
    return Ints(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(levels), __m256i(weights)));
  }

  INLINED static Words AddPairs(Words sums, Ints a, Ints b) {
    return Words(_mm256_dpwssd_avx_epi32(__m256i(sums), __m256i(a), __m256i(b)));
  }
};

}  // namespace

void MultiplyAvxVnni(const Rows& input, const void* panel, const int32_t* initial,
                     const Epilogue& epilogue, const Target& target) {
  MultiplyBytes<AvxVnniVectors, 1>(input, panel, initial, epilogue, target);
}

void MultiplyPairsAvxVnni(const Rows& input, size_t count, const void* panel, uint32_t* sums) {
  MultiplyPairsWith<AvxVnniVectors>(input, count, panel, sums);
}

}  // namespace fusewright
