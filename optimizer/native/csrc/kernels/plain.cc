// The microkernels for any CPU: no intrinsics, only the compiler's own vectors, on panels from
// PackBytes. Every other set must match their bits.
#include "kernels/plain_vectors.h"
#include "kernels/vector_kernels.h"

namespace fusewright {

void MultiplyPlain(const Rows& input, const void* panel, const int32_t* initial,
                   const Epilogue& epilogue, const Target& target) {
  for (size_t row = 0; row < target.rows; ++row) {
    const uint8_t* bytes = input.data + row * input.stride;
    const auto* weights = static_cast<const int8_t*>(panel);
    int32_t sums[kPanelWidth];
    __builtin_memcpy(sums, initial, sizeof sums);
    for (size_t k = 0; k < input.depth; ++k, weights += kPanelWidth) {
      // Left as a loop, this is what gets vectorized, and not the loop around it.
#pragma GCC unroll 1
      for (size_t column = 0; column < kPanelWidth; ++column) {
        sums[column] += static_cast<int16_t>(bytes[k] * weights[column]);
      }
    }
    PlainVectors::Ints tile[kPanelVectors<PlainVectors>];
    __builtin_memcpy(tile, sums, sizeof sums);
    FinishSums<PlainVectors, 1>(tile, epilogue, target, row);
  }
}

void MultiplyPairsPlain(const Rows& input, const void* panels, const int32_t*,
                        const Epilogue& epilogue, const Target& target) {
  MultiplyPairsWith<PlainVectors>(input, panels, epilogue, target);
}

extern const VectorKernels kPlainKernels = VectorKernelsFor<PlainVectors>();

}  // namespace fusewright
