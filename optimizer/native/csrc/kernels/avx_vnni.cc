// The AVX-VNNI microkernels. A tile is up to 6 rows of a panel: 12 registers of sums, 2 of weights
// and one of input. What multiplies no integers is AVX2's.
#include "kernels/avx_vnni_vectors.h"
#include "kernels/quad_tiles.h"

namespace fusewright {

void MultiplyAvxVnni(const Rows& input, const void* panel, const int32_t* initial,
                     const Epilogue& epilogue, const Target& target) {
  MultiplyBytes<AvxVnniVectors, 1>(input, panel, initial, epilogue, target);
}

void MultiplyPairsAvxVnni(const Rows& input, size_t count, const void* panel, uint32_t* sums) {
  MultiplyPairsWith<AvxVnniVectors>(input, count, panel, sums);
}

}  // namespace fusewright
