// The NEON dot-product microkernel, on panels from PackQuads. A tile is up to 4 rows of a panel:
// 16 registers of sums, 4 of input and 4 of weights.
//
// sdot wants both sides signed, so the kernel takes 128 from each input byte, at the cost of one
// instruction for 16 multiplies. Its `input_shift` has the initial sums make up for that.
#include "kernels/neon_vectors.h"
#include "kernels/quad_tiles.h"

namespace fusewright {
namespace {

INLINED int8x16_t ToSigned(uint8x16_t bytes) {
  return vreinterpretq_s8_u8(veorq_u8(bytes, vdupq_n_u8(128)));
}

// Adds the products of one of the four quads that each row's register holds.
template <int Height, int Quad>
INLINED void AddQuad(const int8x16_t (&levels)[Height], const int8_t* quads,
                     int32x4_t (&sums)[Height * 4]) {
  UNROLLED for (int column = 0; column < 4; ++column) {
    const int8x16_t weights = vld1q_s8(quads + Quad * kQuadBytes + column * sizeof weights);
    UNROLLED for (int row = 0; row < Height; ++row) {
      sums[row * 4 + column] = vdotq_laneq_s32(sums[row * 4 + column], weights, levels[row], Quad);
    }
  }
}

template <int Height>
void MultiplyTile(const Rows& rows, const void* panel, const int32_t* initial,
                  const Epilogue& epilogue, const Target& target, size_t first_row) {
  const size_t stride = rows.stride;
  const uint8_t* input = rows.data + first_row * stride;
  const auto* quads = static_cast<const int8_t*>(panel);

  int32x4_t sums[Height * 4];
  UNROLLED for (int i = 0; i < Height * 4; ++i) sums[i] = vld1q_s32(initial + i % 4 * 4);
  int8x16_t levels[Height];
  size_t left = (rows.depth + kQuad - 1) / kQuad;
  for (; left >= 4; left -= 4, input += 4 * kQuad, quads += 4 * kQuadBytes) {
    UNROLLED for (int row = 0; row < Height; ++row) {
      levels[row] = ToSigned(vld1q_u8(input + row * stride));
    }
    AddQuad<Height, 0>(levels, quads, sums);
    AddQuad<Height, 1>(levels, quads, sums);
    AddQuad<Height, 2>(levels, quads, sums);
    AddQuad<Height, 3>(levels, quads, sums);
  }
  for (; left > 0; --left, input += kQuad, quads += kQuadBytes) {
    UNROLLED for (int row = 0; row < Height; ++row) {
      const uint32x4_t quad = vdupq_n_u32(Load<uint32_t>(input + row * stride));
      levels[row] = ToSigned(vreinterpretq_u8_u32(quad));
    }
    AddQuad<Height, 0>(levels, quads, sums);
  }
  FinishSums<NeonVectors, Height, 4>(sums, epilogue, target, first_row);
}

}  // namespace

void MultiplyNeonDot(const Rows& input, const void* panel, const int32_t* initial,
                     const Epilogue& epilogue, const Target& target) {
  ForEachTile<NeonVectors::kTileRows>(target.rows, [&](auto height, size_t row) {
    MultiplyTile<height.value>(input, panel, initial, epilogue, target, row);
  });
}

}  // namespace fusewright
