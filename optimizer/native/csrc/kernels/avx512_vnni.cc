// The AVX-512 VNNI microkernels. A panel is only one register wide, and alone would need a load for
// every multiply. So a tile is up to 6 rows of 4 panels: 24 registers of sums, 4 of weights and one
// of input, with 10 loads for 24 multiplies.
#include "kernels/avx512_vectors.h"
#include "kernels/byte_depthwise_tiles.h"
#include "kernels/vector_kernels.h"

namespace fusewright {

void MultiplyAvx512Vnni(const Rows& input, const void* panels, const int32_t* initial,
                        const Epilogue& epilogue, const Target& target) {
  MultiplyBytes<Avx512Vectors>(input, panels, initial, epilogue, target);
}

void MultiplyPairsAvx512Vnni(const Rows& input, const void* panels, const int32_t*,
                             const Epilogue& epilogue, const Target& target) {
  MultiplyPairsWith<Avx512Vectors>(input, panels, epilogue, target);
}

extern const VectorKernels kAvx512Kernels = VectorKernelsFor<Avx512Vectors>();
extern const ByteKernels kAvx512ByteKernels = ByteKernelsFor<Avx512Vectors>();

}  // namespace fusewright
