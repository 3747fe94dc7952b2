// The AVX-512 VNNI microkernels. A panel is only one register wide, and alone would need a load for
// every multiply. So a tile is up to 6 rows of 4 panels: 24 registers of sums, 4 of weights and one
// of input, with 10 loads for 24 multiplies.

// GCC 12 warns of its own AVX-512 intrinsics, which leave a register undefined on purpose.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "kernels/vnni.h"

namespace fusewright {
namespace {

struct Avx512Vectors {
  using Floats = __m512;
  using Ints [[gnu::vector_size(64)]] = int32_t;
  static constexpr int kLanes = 16;

  INLINED static Floats Splat(float value) { return _mm512_set1_ps(value); }
  INLINED static Floats ToFloats(Ints ints) { return _mm512_cvtepi32_ps(__m512i(ints)); }
  INLINED static Floats Max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
  INLINED static Floats Min(Floats a, Floats b) { return _mm512_min_ps(a, b); }

  INLINED static Floats IfNegative(Floats a, Floats b) {
    return _mm512_mask_mov_ps(a, _mm512_cmp_ps_mask(a, _mm512_setzero_ps(), _CMP_LT_OQ), b);
  }

  INLINED static Floats LoadLevels(const uint8_t* from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(Load<__m128i>(from)));
  }

  INLINED static __m512i BroadcastQuad(const uint8_t* from) {
    return _mm512_set1_epi32(Load<int32_t>(from));
  }

  INLINED static Ints AddProducts(Ints sums, __m512i bytes, Ints weights) {
    return Ints(_mm512_dpbusd_epi32(__m512i(sums), bytes, __m512i(weights)));
  }

  // As 16-bit levels. Too large a float would convert to INT_MIN, so it is capped first.
  INLINED static __m512i RoundPair(Floats left, Floats right, __m512i zero_point) {
    const Floats cap = Splat(255);
    const __m512i steps =
        _mm512_packs_epi32(_mm512_cvtps_epi32(Min(cap, left)), _mm512_cvtps_epi32(Min(cap, right)));
    return _mm512_adds_epi16(steps, zero_point);
  }

  // Four vectors make one register of bytes, whichever rows they come from.
  template <int Height, int Width>
  INLINED static void StoreLevels(const Floats (&values)[Height * Width], uint8_t zero_point,
                                  uint8_t* output, size_t stride) {
    constexpr int kCount = Height * Width;
    const __m512i offset = _mm512_set1_epi16(zero_point);
    // Packing works within each quarter of a register; this puts the channels back in order.
    const __m512i order = _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0);
    UNROLLED for (int i = 0; i < kCount; i += 4) {
      const __m512i packed = _mm512_packus_epi16(
          RoundPair(values[i], values[(i + 1) % kCount], offset),
          RoundPair(values[(i + 2) % kCount], values[(i + 3) % kCount], offset));
      const __m512i bytes = _mm512_permutexvar_epi32(order, packed);
      if constexpr (Width == 4) {
        _mm512_storeu_si512(output + i / 4 * stride, bytes);
      } else {
        const __m128i quarters[] = {
            _mm512_castsi512_si128(bytes), _mm512_extracti32x4_epi32(bytes, 1),
            _mm512_extracti32x4_epi32(bytes, 2), _mm512_extracti32x4_epi32(bytes, 3)};
        UNROLLED for (int j = 0; j < 4; ++j) {
          if (i + j == kCount) break;
          uint8_t* to = output + Offset<Avx512Vectors, Width>(i + j, stride);
          _mm_storeu_si128(reinterpret_cast<__m128i*>(to), quarters[j]);
        }
      }
    }
  }
};

}  // namespace

void MultiplyAvx512Vnni(const Rows& input, const void* panels, const int32_t* initial,
                        const Epilogue& epilogue, const Target& target) {
  static constexpr Multiply* kByPanels[kMaxPanels] = {
      MultiplyVnni<Avx512Vectors, 1>, MultiplyVnni<Avx512Vectors, 2>,
      MultiplyVnni<Avx512Vectors, 3>, MultiplyVnni<Avx512Vectors, 4>};
  kByPanels[target.panels - 1](input, panels, initial, epilogue, target);
}

void FinishAvx512(const void* values, size_t stride, bool are_sums, const Epilogue& epilogue,
                  const Target& target) {
  FinishByTiles<Avx512Vectors, 8>(values, stride, are_sums, epilogue, target);
}

}  // namespace fusewright
