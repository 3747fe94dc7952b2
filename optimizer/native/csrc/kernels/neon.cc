// The NEON microkernels for any ARM64 CPU, on panels from PackBytes. Input and weights are widened
// to 16 bits, and smlal adds their products into 32, so any weights are exact. A tile is up to
// 4 rows of a panel: 16 registers of sums, 4 of input and 2 of weights.
#include "kernels/neon_vectors.h"
#include "kernels/vector_kernels.h"

namespace fusewright {
namespace {

INLINED int16x8_t Widen(uint8x8_t bytes) { return vreinterpretq_s16_u16(vmovl_u8(bytes)); }

// Adds the products of lanes Lane to End - 1 of each row's levels.
template <int Height, int Lane, int End>
INLINED void AddLanes(const int16x8_t (&levels)[Height], const int8_t* weights,
                      int32x4_t (&sums)[Height * 4]) {
  const int8x16_t bytes = vld1q_s8(weights + Lane * kPanelWidth);
  const int16x8_t halves[2] = {vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes)};
  UNROLLED for (int i = 0; i < Height * 2; ++i) {
    const int16x8_t half = halves[i % 2], row = levels[i / 2];
    sums[2 * i] = vmlal_laneq_s16(sums[2 * i], vget_low_s16(half), row, Lane);
    sums[2 * i + 1] = vmlal_high_laneq_s16(sums[2 * i + 1], half, row, Lane);
  }
  if constexpr (Lane + 1 < End) AddLanes<Height, Lane + 1, End>(levels, weights, sums);
}

template <int Height>
void MultiplyTile(const Rows& rows, const void* panel, const int32_t* initial,
                  const Epilogue& epilogue, const Target& target, size_t first_row) {
  const size_t stride = rows.stride;
  const uint8_t* input = rows.data + first_row * stride;
  const auto* weights = static_cast<const int8_t*>(panel);

  int32x4_t sums[Height * 4];
  UNROLLED for (int i = 0; i < Height * 4; ++i) sums[i] = vld1q_s32(initial + i % 4 * 4);
  int16x8_t levels[Height];
  size_t quads = (rows.depth + kQuad - 1) / kQuad;
  for (; quads >= 2; quads -= 2, input += 2 * kQuad, weights += 2 * kQuad * kPanelWidth) {
    UNROLLED for (int row = 0; row < Height; ++row) {
      levels[row] = Widen(vld1_u8(input + row * stride));
    }
    AddLanes<Height, 0, 2 * kQuad>(levels, weights, sums);
  }
  if (quads > 0) {
    UNROLLED for (int row = 0; row < Height; ++row) {
      levels[row] = Widen(NeonVectors::LoadQuad(input + row * stride));
    }
    AddLanes<Height, 0, kQuad>(levels, weights, sums);
  }
  FinishSums<NeonVectors, Height, 4>(sums, epilogue, target, first_row);
}

}  // namespace

void MultiplyNeon(const Rows& input, const void* panel, const int32_t* initial,
                  const Epilogue& epilogue, const Target& target) {
  ForEachTile<NeonVectors::kTileRows>(target.rows, [&](auto height, size_t row) {
    MultiplyTile<height.value>(input, panel, initial, epilogue, target, row);
  });
}

void MultiplyPairsNeon(const Rows& input, const void* panels, const int32_t*,
                       const Epilogue& epilogue, const Target& target) {
  MultiplyPairsWith<NeonVectors>(input, panels, epilogue, target);
}

extern const VectorKernels kNeonKernels = VectorKernelsFor<NeonVectors>();

}  // namespace fusewright
