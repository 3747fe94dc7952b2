// The 512-bit vectors of vectors.h, for AVX-512 with VNNI.
#pragma once

// GCC 12 warns of its own AVX-512 intrinsics, which leave a register undefined on purpose.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "kernels/vectors.h"

namespace fusewright {
namespace {

struct Avx512Vectors {
  using Floats [[gnu::vector_size(64)]] = float;
  using Ints [[gnu::vector_size(64)]] = int32_t;
  using Words [[gnu::vector_size(64)]] = uint32_t;
  using Shorts [[gnu::vector_size(64)]] = int16_t;
  using HalfShorts [[gnu::vector_size(32)]] = int16_t;
  static constexpr int kLanes = 16, kTileRows = 12, kPanelsAtOnce = kMaxPanels;

  INLINED static Floats Splat(float value) { return _mm512_set1_ps(value); }
  INLINED static Floats Max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
  INLINED static Floats Min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
  INLINED static Floats MultiplyAdd(Floats a, Floats b, Floats c) {
    return _mm512_fmadd_ps(a, b, c);
  }

  INLINED static Ints AddBytes(Ints sums, Ints levels, Ints weights) {
    return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(levels), __m512i(weights)));
  }

  INLINED static Ints AddPairs(Ints sums, Ints a, Ints b) {
    return Ints(_mm512_dpwssd_epi32(__m512i(sums), __m512i(b), __m512i(a)));
  }

  INLINED static Ints WidenLevels(const uint8_t* from) {
    return Ints(_mm512_cvtepu8_epi32(Load<__m128i>(from)));
  }

  INLINED static Floats LoadLevels(const uint8_t* from) {
    return _mm512_cvtepi32_ps(__m512i(WidenLevels(from)));
  }

  INLINED static Ints LoadCounts(const uint16_t* from) {
    return Ints(_mm512_cvtepu16_epi32(Load<__m256i>(from)));
  }

  INLINED static void LoadShorts(const uint8_t* from, Shorts& to) {
    to = Shorts(_mm512_cvtepu8_epi16(Load<__m256i>(from)));
  }

  INLINED static void LoadShorts(const uint8_t* from, HalfShorts& to) {
    to = HalfShorts(_mm256_cvtepu8_epi16(Load<__m128i>(from)));
  }

  INLINED static Ints BroadcastQuad(const uint8_t* from) {
    return Ints(_mm512_set1_epi32(Load<int32_t>(from)));
  }

  // As 16-bit levels. Too large a float would convert to INT_MIN, so it is capped first.
  INLINED static __m512i RoundPair(Floats left, Floats right, __m512i zero_point) {
    const Floats cap = Splat(255);
    const __m512i steps =
        _mm512_packs_epi32(_mm512_cvtps_epi32(Min(cap, left)), _mm512_cvtps_epi32(Min(cap, right)));
    return _mm512_adds_epi16(steps, zero_point);
  }

  // Four vectors make one register of bytes, whichever rows they come from.
  template <int Height, int Count>
  INLINED static void StoreLevels(const Floats (&values)[Count], uint8_t zero_point,
                                  uint8_t* output, size_t stride) {
    constexpr int kWidth = Count / Height;
    const __m512i offset = _mm512_set1_epi16(zero_point);
    // Packing works within each quarter of a register; this puts the channels back in order.
    const __m512i order = _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0);
    UNROLLED for (int i = 0; i < Count; i += 4) {
      const __m512i packed =
          _mm512_packus_epi16(RoundPair(values[i], values[(i + 1) % Count], offset),
                              RoundPair(values[(i + 2) % Count], values[(i + 3) % Count], offset));
      const __m512i bytes = _mm512_permutexvar_epi32(order, packed);
      if constexpr (kWidth == 4) {
        _mm512_storeu_si512(output + i / 4 * stride, bytes);
      } else {
        const __m128i quarters[] = {
            _mm512_castsi512_si128(bytes), _mm512_extracti32x4_epi32(bytes, 1),
            _mm512_extracti32x4_epi32(bytes, 2), _mm512_extracti32x4_epi32(bytes, 3)};
        UNROLLED for (int j = 0; j < 4; ++j) {
          if (i + j == Count) break;
          uint8_t* to = output + (i + j) / kWidth * stride + (i + j) % kWidth * kLanes;
          _mm_storeu_si128(reinterpret_cast<__m128i*>(to), quarters[j]);
        }
      }
    }
  }
};

}  // namespace
}  // namespace fusewright
