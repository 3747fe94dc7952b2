// The AVX2 microkernels. A tile is up to 6 rows of a panel: 12 registers of sums, 2 of weights,
// one of input and one of products. avx2_panel.h explains runs and singles.
#include "kernels/avx2_panel.h"
#include "kernels/avx2_vectors.h"
#include "kernels/vector_kernels.h"

namespace fusewright {
namespace {

using V = Avx2Vectors;
using Ints = V::Ints;
using Shorts = V::Shorts;

INLINED Shorts PairSums(Ints levels, Ints weights) {
  return Shorts(_mm256_maddubs_epi16(__m256i(levels), __m256i(weights)));
}

INLINED Ints Widen(Shorts pairs) {
  return Ints(_mm256_madd_epi16(__m256i(pairs), _mm256_set1_epi16(1)));
}

// The 16-bit lanes take every register, so the 32-bit sums wait in L1 from one run to the next.
template <int Height, int RunLength>
[[gnu::noinline]] void AddRuns(const uint8_t* input, size_t stride, const QuadWeights* quads,
                               size_t runs, size_t upcoming, Ints* sums) {
  const QuadWeights* fetched = quads;
  for (; runs > 0; --runs, input += RunLength * kQuad, quads += RunLength) {
    Prefetch(fetched++, upcoming);
    Shorts lanes[2 * Height];
    UNROLLED for (int quad = 0; quad < RunLength; ++quad) {
      const Ints weights[2] = {Load<Ints>(quads[quad].weights),
                               Load<Ints>(quads[quad].weights + 32)};
      UNROLLED for (int row = 0; row < Height; ++row) {
        const Ints levels = V::BroadcastQuad(input + row * stride + quad * kQuad);
        UNROLLED for (int half = 0; half < 2; ++half) {
          Shorts& lane = lanes[2 * row + half];
          const Shorts pairs = PairSums(levels, weights[half]);
          lane = quad == 0 ? pairs : AddInPlace(lane, pairs);
        }
      }
    }
    UNROLLED for (int i = 0; i < 2 * Height; ++i) sums[i] += Widen(lanes[i]);
    asm volatile("" ::: "memory");
  }
}

template <int Height>
INLINED void AddSingles(const uint8_t* input, size_t stride, const QuadWeights* quads, size_t count,
                        Ints (&sums)[2 * Height]) {
  const auto* offsets = reinterpret_cast<const uint32_t*>(quads + count);
  for (size_t single = 0; single < count; ++single) {
    const Ints weights[2] = {Load<Ints>(quads[single].weights),
                             Load<Ints>(quads[single].weights + 32)};
    const uint8_t* quad = input + offsets[single];
    UNROLLED for (int row = 0; row < Height; ++row) {
      const Ints levels = V::BroadcastQuad(quad + row * stride);
      UNROLLED for (int half = 0; half < 2; ++half) {
        Ints& sum = sums[2 * row + half];
        sum = AddInPlace(sum, Widen(PairSums(levels, weights[half])));
      }
    }
  }
}

template <int Height>
INLINED void MultiplyTile(const Rows& rows, const Avx2Panel& panel, const int32_t* initial,
                          const Epilogue& epilogue, const Target& target, size_t row) {
  const uint8_t* input = rows.data + row * rows.stride;
  const auto* quads = reinterpret_cast<const QuadWeights*>(&panel + 1);

  const size_t in_runs = panel.runs * panel.run_length;
  Ints sums[2 * Height];
  UNROLLED for (int i = 0; i < 2 * Height; ++i) sums[i] = Load<Ints>(initial + i % 2 * 8);
  if (in_runs > 0) {
    Ints run_sums[2 * Height];
    UNROLLED for (int i = 0; i < 2 * Height; ++i) run_sums[i] = sums[i];
    const auto add_runs = panel.run_length == 8   ? AddRuns<Height, 8>
                          : panel.run_length == 4 ? AddRuns<Height, 4>
                                                  : AddRuns<Height, 2>;
    // Each tile fetches a part of the next panel, so that its first tile does not wait on memory.
    const size_t upcoming =
        in_runs + panel.singles + (row / V::kTileRows & (panel.run_length - 1)) * panel.runs;
    add_runs(input, rows.stride, quads, panel.runs, upcoming * sizeof(QuadWeights), run_sums);
    UNROLLED for (int i = 0; i < 2 * Height; ++i) sums[i] = run_sums[i];
  }
  AddSingles<Height>(input, rows.stride, quads + in_runs, panel.singles, sums);
  FinishSums<V, Height>(sums, epilogue, target, row);
}

}  // namespace

void MultiplyAvx2(const Rows& input, const void* packed, const int32_t* initial,
                  const Epilogue& epilogue, const Target& target) {
  const Avx2Panel& panel = *static_cast<const Avx2Panel*>(packed);
  ForEachTile<V::kTileRows>(target.rows, [&](auto height, size_t row) INLINED_LAMBDA {
    MultiplyTile<height.value>(input, panel, initial, epilogue, target, row);
  });
}

void MultiplyPairsAvx2(const Rows& input, const void* panels, const int32_t*,
                       const Epilogue& epilogue, const Target& target) {
  MultiplyPairsWith<V>(input, panels, epilogue, target);
}

extern const VectorKernels kAvx2Kernels = VectorKernelsFor<V>();

}  // namespace fusewright
