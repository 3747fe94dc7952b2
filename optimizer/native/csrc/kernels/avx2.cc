// The AVX2 microkernels. A tile is up to 6 rows of a panel: 12 registers of sums, 2 of weights,
// one of input and one of products. avx2_panel.h explains runs and singles.
#include "kernels/avx2_panel.h"
#include "kernels/avx2_vectors.h"

namespace fusewright {
namespace {

constexpr int kTileRows = 6;

INLINED __m256i Widen(__m256i pairs) { return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)); }

// Stops the compiler from regrouping a chain of additions, which makes it spill the products.
INLINED void Pin(__m256i& value) { asm volatile("" : "+x"(value)); }

// The 16-bit lanes take every register, so the 32-bit sums wait in L1 from one run to the next.
template <int Height, int RunLength>
[[gnu::noinline]] void AddRuns(const uint8_t* input, size_t stride, const QuadWeights* quads,
                               size_t runs, const QuadWeights* upcoming, __m256i* sums) {
  for (; runs > 0; --runs, input += RunLength * kQuad, quads += RunLength) {
    _mm_prefetch(upcoming++, _MM_HINT_T1);
    __m256i lanes[2 * Height];
    UNROLLED for (int quad = 0; quad < RunLength; ++quad) {
      const __m256i weights[2] = {Load<__m256i>(quads[quad].weights),
                                  Load<__m256i>(quads[quad].weights + 32)};
      UNROLLED for (int row = 0; row < Height; ++row) {
        const __m256i bytes = Avx2Vectors::BroadcastQuad(input + row * stride + quad * kQuad);
        UNROLLED for (int half = 0; half < 2; ++half) {
          __m256i& lane = lanes[2 * row + half];
          const __m256i pairs = _mm256_maddubs_epi16(bytes, weights[half]);
          lane = quad == 0 ? pairs : _mm256_add_epi16(lane, pairs);
          Pin(lane);
        }
      }
    }
    UNROLLED for (int i = 0; i < 2 * Height; ++i) sums[i] =
        _mm256_add_epi32(sums[i], Widen(lanes[i]));
    asm volatile("" ::: "memory");
  }
}

template <int Height>
INLINED void AddSingles(const uint8_t* input, size_t stride, const QuadWeights* quads, size_t count,
                        __m256i (&sums)[2 * Height]) {
  const auto* offsets = reinterpret_cast<const uint32_t*>(quads + count);
  for (size_t single = 0; single < count; ++single) {
    const __m256i weights[2] = {Load<__m256i>(quads[single].weights),
                                Load<__m256i>(quads[single].weights + 32)};
    const uint8_t* quad = input + offsets[single];
    UNROLLED for (int row = 0; row < Height; ++row) {
      const __m256i bytes = Avx2Vectors::BroadcastQuad(quad + row * stride);
      UNROLLED for (int half = 0; half < 2; ++half) {
        __m256i& sum = sums[2 * row + half];
        sum = _mm256_add_epi32(sum, Widen(_mm256_maddubs_epi16(bytes, weights[half])));
        Pin(sum);
      }
    }
  }
}

template <int Height>
void MultiplyTile(const Rows& rows, const void* packed, const int32_t* initial,
                  const Epilogue& epilogue, const Target& target, size_t row) {
  const Avx2Panel& panel = *static_cast<const Avx2Panel*>(packed);
  const uint8_t* input = rows.data + row * rows.stride;
  const auto* quads = reinterpret_cast<const QuadWeights*>(&panel + 1);

  __m256i run_sums[2 * Height];
  UNROLLED for (int i = 0; i < 2 * Height; ++i) run_sums[i] = Load<__m256i>(initial + i % 2 * 8);
  const auto add_runs = panel.run_length == 8   ? AddRuns<Height, 8>
                        : panel.run_length == 4 ? AddRuns<Height, 4>
                                                : AddRuns<Height, 2>;
  const QuadWeights* singles = quads + panel.runs * panel.run_length;
  // Each tile fetches a part of the next panel, so that its first tile does not wait on memory.
  const QuadWeights* upcoming =
      singles + panel.singles + (row / kTileRows & (panel.run_length - 1)) * panel.runs;
  add_runs(input, rows.stride, quads, panel.runs, upcoming, run_sums);

  __m256i sums[2 * Height];
  UNROLLED for (int i = 0; i < 2 * Height; ++i) sums[i] = run_sums[i];
  AddSingles<Height>(input, rows.stride, singles, panel.singles, sums);
  FinishSums<Avx2Vectors, Height, 2>(sums, epilogue, target, row);
}

}  // namespace

void MultiplyAvx2(const Rows& input, const void* packed, const int32_t* initial,
                  const Epilogue& epilogue, const Target& target) {
  static constexpr TileKernel* kByHeight[kTileRows] = {MultiplyTile<1>, MultiplyTile<2>,
                                                       MultiplyTile<3>, MultiplyTile<4>,
                                                       MultiplyTile<5>, MultiplyTile<6>};
  MultiplyByTiles(kByHeight, input, packed, initial, epilogue, target);
}

void FinishAvx2(const void* values, size_t stride, bool are_sums, const Epilogue& epilogue,
                const Target& target) {
  FinishByTiles<Avx2Vectors, kTileRows>(values, stride, are_sums, epilogue, target);
}

}  // namespace fusewright
