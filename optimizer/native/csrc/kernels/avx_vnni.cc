// The AVX-VNNI microkernel. A tile is up to 6 rows of a panel: 12 registers of sums, 2 of weights
// and one of input.
#include "kernels/avx2_vectors.h"
#include "kernels/vnni.h"

namespace fusewright {
namespace {

struct AvxVnniVectors : Avx2Vectors {
  using Ints [[gnu::vector_size(32)]] = int32_t;

  INLINED static Floats ToFloats(Ints ints) { return Avx2Vectors::ToFloats(__m256i(ints)); }

  INLINED static Ints AddProducts(Ints sums, __m256i bytes, Ints weights) {
    return Ints(_mm256_dpbusd_avx_epi32(__m256i(sums), bytes, __m256i(weights)));
  }
};

}  // namespace

void MultiplyAvxVnni(const Rows& input, const void* panel, const int32_t* initial,
                     const Epilogue& epilogue, const Target& target) {
  MultiplyVnni<AvxVnniVectors, 1>(input, panel, initial, epilogue, target);
}

}  // namespace fusewright
