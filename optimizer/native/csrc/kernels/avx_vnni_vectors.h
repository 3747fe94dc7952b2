// AVX2's vectors, with the products of AVX-VNNI.
#pragma once

#include "kernels/avx2_vectors.h"

namespace fusewright {
namespace {

struct AvxVnniVectors : Avx2Vectors {
  INLINED static Ints AddBytes(Ints sums, Ints levels, Ints weights) {
    return Ints(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(levels), __m256i(weights)));
  }

  INLINED static Ints AddPairs(Ints sums, Ints a, Ints b) {
    return Ints(_mm256_dpwssd_avx_epi32(__m256i(sums), __m256i(a), __m256i(b)));
  }
};

}  // namespace
}  // namespace fusewright
