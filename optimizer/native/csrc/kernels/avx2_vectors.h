// The 256-bit vectors of vectors.h, for AVX2 and AVX-VNNI.
#pragma once

#include <immintrin.h>

#include "kernels/vectors.h"

namespace fusewright {
namespace {

// Stops the compiler from regrouping a chain of additions, which makes it spill the products, and
// from adding into the product's register, which takes a move.
template <typename Vector>
INLINED Vector AddInPlace(Vector sum, Vector term) {
#ifdef __AVX2__
  if constexpr (sizeof sum[0] == 2) {
    asm volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(term));
  } else {
    asm volatile("vpaddd %1, %0, %0" : "+x"(sum) : "x"(term));
  }
  return sum;
#else
  if constexpr (sizeof sum[0] == 2) return sum + term;
  return Vector(_mm256_add_epi32(__m256i(sum), __m256i(term)));
#endif
}

struct Avx2Vectors {
  // Not __m256i, whose lanes have 64 bits: GCC would keep every sum in both types, and spill.
  using Floats [[gnu::vector_size(32)]] = float;
  using Ints [[gnu::vector_size(32)]] = int32_t;
  using Words [[gnu::vector_size(32)]] = uint32_t;
  using Shorts [[gnu::vector_size(32)]] = int16_t;
  static constexpr int kLanes = 8, kTileRows = 6, kPanelsAtOnce = 1;

  INLINED static Floats Splat(float value) { return _mm256_set1_ps(value); }
  INLINED static Floats Max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
  INLINED static Floats Min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
  INLINED static Floats MultiplyAdd(Floats a, Floats b, Floats c) {
    return _mm256_fmadd_ps(a, b, c);
  }

  INLINED static Ints AddPairs(Ints sums, Ints a, Ints b) {
    return AddInPlace(sums, Ints(_mm256_madd_epi16(__m256i(a), __m256i(b))));
  }

  INLINED static Ints WidenLevels(const uint8_t* from) {
    return Ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(Load<int64_t>(from))));
  }

  INLINED static Floats LoadLevels(const uint8_t* from) {
    return _mm256_cvtepi32_ps(__m256i(WidenLevels(from)));
  }

  INLINED static Ints LoadCounts(const uint16_t* from) {
    return Ints(_mm256_cvtepu16_epi32(Load<__m128i>(from)));
  }

  INLINED static void LoadShorts(const uint8_t* from, Shorts& to) {
    to = Shorts(_mm256_cvtepu8_epi16(Load<__m128i>(from)));
  }

  INLINED static Ints BroadcastQuad(const uint8_t* from) {
    return Ints(_mm256_set1_ps(Load<float>(from)));
  }

  // One row as 16-bit levels. Too large a float would convert to INT_MIN, so it is capped first.
  INLINED static __m256i RoundRow(Floats left, Floats right, __m256i zero_point) {
    const Floats cap = Splat(255);
    const __m256i steps =
        _mm256_packs_epi32(_mm256_cvtps_epi32(Min(cap, left)), _mm256_cvtps_epi32(Min(cap, right)));
    return _mm256_adds_epi16(steps, zero_point);
  }

  template <int Height>
  INLINED static void StoreLevels(const Floats (&values)[Height * 2], uint8_t zero_point,
                                  uint8_t* output, size_t stride) {
    const __m256i offset = _mm256_set1_epi16(zero_point);
    // Packing works within each half of a register; this puts the channels back in order.
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    UNROLLED for (int row = 0; row < Height; row += 2) {
      const int next = row + 1 < Height ? row + 1 : row;
      const __m256i packed =
          _mm256_packus_epi16(RoundRow(values[2 * row], values[2 * row + 1], offset),
                              RoundRow(values[2 * next], values[2 * next + 1], offset));
      const __m256i bytes = _mm256_permutevar8x32_epi32(packed, order);
      if (row > 0) output = Opaque(output + 2 * stride);
      Store(_mm256_castsi256_si128(bytes), output);
      if (next != row) Store(_mm256_extracti128_si256(bytes, 1), output + stride);
    }
  }
};

}  // namespace
}  // namespace fusewright
