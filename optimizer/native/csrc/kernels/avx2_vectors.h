// The 256-bit vectors of tile.h, for AVX2 and AVX-VNNI.
#pragma once

#include <immintrin.h>

#include "kernels/tile.h"

namespace fusewright {
namespace {

struct Avx2Vectors {
  using Floats = __m256;
  using Ints = __m256i;
  static constexpr int kLanes = 8;

  INLINED static Floats Splat(float value) { return _mm256_set1_ps(value); }
  INLINED static Floats ToFloats(Ints ints) { return _mm256_cvtepi32_ps(ints); }
  INLINED static Floats Max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
  INLINED static Floats Min(Floats a, Floats b) { return _mm256_min_ps(a, b); }

  INLINED static Floats IfNegative(Floats a, Floats b) {
    return _mm256_blendv_ps(a, b, _mm256_cmp_ps(a, _mm256_setzero_ps(), _CMP_LT_OQ));
  }

  INLINED static Floats LoadLevels(const uint8_t* from) {
    return ToFloats(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
  }

  INLINED static Ints BroadcastQuad(const uint8_t* from) {
    return _mm256_set1_epi32(Load<int32_t>(from));
  }

  // One row as 16-bit levels. Too large a float would convert to INT_MIN, so it is capped first.
  INLINED static Ints RoundRow(Floats left, Floats right, Ints zero_point) {
    const Floats cap = Splat(255);
    const Ints steps =
        _mm256_packs_epi32(_mm256_cvtps_epi32(Min(cap, left)), _mm256_cvtps_epi32(Min(cap, right)));
    return _mm256_adds_epi16(steps, zero_point);
  }

  template <int Height, int Width>
  INLINED static void StoreLevels(const Floats (&values)[Height * Width], uint8_t zero_point,
                                  uint8_t* output, size_t stride) {
    static_assert(Width == 2);
    const Ints offset = _mm256_set1_epi16(zero_point);
    // Packing works within each half of a register; this puts the channels back in order.
    const Ints order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    UNROLLED for (int row = 0; row < Height; row += 2) {
      const int next = row + 1 < Height ? row + 1 : row;
      const Ints packed =
          _mm256_packus_epi16(RoundRow(values[2 * row], values[2 * row + 1], offset),
                              RoundRow(values[2 * next], values[2 * next + 1], offset));
      const Ints bytes = _mm256_permutevar8x32_epi32(packed, order);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(output + row * stride),
                       _mm256_castsi256_si128(bytes));
      if (next == row) break;
      _mm_storeu_si128(reinterpret_cast<__m128i*>(output + next * stride),
                       _mm256_extracti128_si256(bytes, 1));
    }
  }
};

}  // namespace
}  // namespace fusewright
