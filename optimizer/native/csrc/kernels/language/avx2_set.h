// What AVX2 and AVX-VNNI share.
#pragma once

#include "kernels/avx2_vectors.h"
#include "kernels/language/all_kernels.h"

namespace fusewright {
namespace {

struct Avx2Base {
  using Vectors = Avx2Vectors;
  using Ints = Vectors::Ints;
  static constexpr int kTilePanels = 1, kRowPanels = 4, kQueryVectors = 3, kKeyRows = 4;

  INLINED static void StoreLowBytes(const Ints (&lanes)[2], int8_t* to) {
    const __m256i shorts = _mm256_packs_epi32(__m256i(lanes[0] & 255), __m256i(lanes[1] & 255));
    // Packing works within each half of a register; this puts the bytes back in order.
    const __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(shorts, shorts),
                                                      _mm256_setr_epi32(0, 4, 1, 5, 0, 4, 1, 5));
    Store(_mm256_castsi256_si128(bytes), to);
  }
};

}  // namespace
}  // namespace fusewright
