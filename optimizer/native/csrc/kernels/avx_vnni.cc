// The AVX-VNNI microkernels. A tile is up to 6 rows of a panel: 12 registers of sums, 2 of weights
// and one of input. What multiplies no integers is AVX2's.
#include "kernels/avx_vnni_vectors.h"
#include "kernels/byte_depthwise_tiles.h"
#include "kernels/quad_tiles.h"

namespace fusewright {

void MultiplyAvxVnni(const Rows& input, const void* panel, const int32_t* initial,
                     const Epilogue& epilogue, const Target& target) {
  MultiplyBytes<AvxVnniVectors>(input, panel, initial, epilogue, target);
}

void MultiplyPairsAvxVnni(const Rows& input, const void* panels, const int32_t*,
                          const Epilogue& epilogue, const Target& target) {
  MultiplyPairsWith<AvxVnniVectors>(input, panels, epilogue, target);
}

extern const ByteKernels kAvxVnniByteKernels = ByteKernelsFor<AvxVnniVectors>();

}  // namespace fusewright
