// The AVX2 microkernels. A tile is up to 6 rows of a panel: 12 registers of sums, 2 of weights,
// one of input and one of products. avx2_panel.h explains runs and singles.
#include <immintrin.h>

#include "kernels/avx2_panel.h"
#include "kernels/microkernel.h"

// Unrolled and inlined, every index into a tile is a constant, so that the tile lives in registers.
#define UNROLLED _Pragma("GCC unroll 12")
#define INLINED [[gnu::always_inline]] inline

namespace fusewright {
namespace {

constexpr int kTileRows = 6;

INLINED __m256i Load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

INLINED __m256i BroadcastQuad(const uint8_t* from) {
  int32_t quad;
  __builtin_memcpy(&quad, from, sizeof quad);
  return _mm256_set1_epi32(quad);
}

INLINED __m256i Widen(__m256i pairs) { return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)); }

// Stops the compiler from regrouping a chain of additions, which makes it spill the products.
INLINED void Pin(__m256i& value) { asm volatile("" : "+x"(value)); }

template <int Height>
INLINED void ApplyStep(const Step& step, const uint8_t* operand, size_t stride,
                       __m256 (&values)[2 * Height]) {
  switch (step.kind) {
    case Step::Kind::kClip: {
      const __m256 low = _mm256_set1_ps(step.clip.low), high = _mm256_set1_ps(step.clip.high);
      UNROLLED for (__m256& value : values) value = _mm256_min_ps(_mm256_max_ps(value, low), high);
      break;
    }
    case Step::Kind::kAdd: {
      const __m256 scale = _mm256_set1_ps(step.operand.scale);
      const __m256 zero_point = _mm256_set1_ps(step.operand.zero_point);
      UNROLLED for (int i = 0; i < 2 * Height; ++i) {
        const auto* bytes = reinterpret_cast<const __m128i*>(operand + i / 2 * stride + i % 2 * 8);
        const __m256 levels = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(bytes)));
        values[i] =
            _mm256_add_ps(values[i], _mm256_mul_ps(_mm256_sub_ps(levels, zero_point), scale));
      }
      break;
    }
    case Step::Kind::kLeakyRelu: {
      const __m256 slope = _mm256_set1_ps(step.slope);
      UNROLLED for (__m256& value : values) {
        const __m256 negative = _mm256_cmp_ps(value, _mm256_setzero_ps(), _CMP_LT_OQ);
        value = _mm256_blendv_ps(value, _mm256_mul_ps(value, slope), negative);
      }
      break;
    }
  }
}

// One row as 16-bit levels. Too large a float would convert to INT_MIN, so it is capped first.
INLINED __m256i RoundRow(__m256 left, __m256 right, __m256i zero_point) {
  const __m256 cap = _mm256_set1_ps(255);
  const __m256i steps = _mm256_packs_epi32(_mm256_cvtps_epi32(_mm256_min_ps(cap, left)),
                                           _mm256_cvtps_epi32(_mm256_min_ps(cap, right)));
  return _mm256_adds_epi16(steps, zero_point);
}

template <int Height>
INLINED void StoreUint8(const __m256 (&values)[2 * Height], uint8_t zero_point, uint8_t* output,
                        size_t stride) {
  const __m256i offset = _mm256_set1_epi16(zero_point);
  // Packing works within each half of a register; this puts the channels back in order.
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  UNROLLED for (int row = 0; row < Height; row += 2) {
    const int next = row + 1 < Height ? row + 1 : row;
    const __m256i packed =
        _mm256_packus_epi16(RoundRow(values[2 * row], values[2 * row + 1], offset),
                            RoundRow(values[2 * next], values[2 * next + 1], offset));
    const __m256i bytes = _mm256_permutevar8x32_epi32(packed, order);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(output + row * stride),
                     _mm256_castsi256_si128(bytes));
    if (next == row) break;
    _mm_storeu_si128(reinterpret_cast<__m128i*>(output + next * stride),
                     _mm256_extracti128_si256(bytes, 1));
  }
}

template <int Height>
INLINED void FinishTile(__m256 (&values)[2 * Height], const Epilogue& epilogue,
                        const Target& target, size_t row) {
  const size_t stride = target.stride, start = row * stride;
  UNROLLED for (int half = 0; half < 2; ++half) {
    const __m256 scale = _mm256_loadu_ps(epilogue.scale + target.channel + half * 8);
    const __m256 bias = _mm256_loadu_ps(epilogue.bias + target.channel + half * 8);
    UNROLLED for (int i = 0; i < Height; ++i) {
      values[2 * i + half] = _mm256_add_ps(_mm256_mul_ps(values[2 * i + half], scale), bias);
    }
  }
  const uint8_t* operand = target.operand ? target.operand + start : nullptr;
  for (size_t step = 0; step < epilogue.step_count; ++step) {
    ApplyStep<Height>(epilogue.steps[step], operand, stride, values);
  }
  if (epilogue.type == OutputType::kUint8) {
    return StoreUint8<Height>(values, epilogue.zero_point,
                              static_cast<uint8_t*>(target.output) + start, stride);
  }
  float* output = static_cast<float*>(target.output) + start;
  UNROLLED for (int i = 0; i < 2 * Height; ++i)
      _mm256_storeu_ps(output + i / 2 * stride + i % 2 * 8, values[i]);
}

// The 16-bit lanes take every register, so the 32-bit sums wait in L1 from one run to the next.
template <int Height, int RunLength>
[[gnu::noinline]] void AddRuns(const uint8_t* input, size_t stride, const QuadWeights* quads,
                               size_t runs, const QuadWeights* upcoming, __m256i* sums) {
  for (; runs > 0; --runs, input += RunLength * kQuad, quads += RunLength) {
    _mm_prefetch(upcoming++, _MM_HINT_T1);
    __m256i lanes[2 * Height];
    UNROLLED for (int quad = 0; quad < RunLength; ++quad) {
      const __m256i weights[2] = {Load(quads[quad].weights), Load(quads[quad].weights + 32)};
      UNROLLED for (int row = 0; row < Height; ++row) {
        const __m256i bytes = BroadcastQuad(input + row * stride + quad * kQuad);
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
    const __m256i weights[2] = {Load(quads[single].weights), Load(quads[single].weights + 32)};
    const uint8_t* quad = input + offsets[single];
    UNROLLED for (int row = 0; row < Height; ++row) {
      const __m256i bytes = BroadcastQuad(quad + row * stride);
      UNROLLED for (int half = 0; half < 2; ++half) {
        __m256i& sum = sums[2 * row + half];
        sum = _mm256_add_epi32(sum, Widen(_mm256_maddubs_epi16(bytes, weights[half])));
        Pin(sum);
      }
    }
  }
}

template <int Height>
void MultiplyTile(const Rows& rows, const Avx2Panel& panel, const int32_t* initial,
                  const Epilogue& epilogue, const Target& target, size_t row) {
  const uint8_t* input = rows.data + row * rows.stride;
  const auto* quads = reinterpret_cast<const QuadWeights*>(&panel + 1);

  __m256i run_sums[2 * Height];
  UNROLLED for (int i = 0; i < 2 * Height; ++i) run_sums[i] = Load(initial + i % 2 * 8);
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

  if (epilogue.type == OutputType::kSums) {
    int32_t* output = static_cast<int32_t*>(target.output) + row * target.stride;
    UNROLLED for (int i = 0; i < 2 * Height; ++i) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(output + i / 2 * target.stride) + i % 2,
                          sums[i]);
    }
    return;
  }
  __m256 values[2 * Height];
  UNROLLED for (int i = 0; i < 2 * Height; ++i) values[i] = _mm256_cvtepi32_ps(sums[i]);
  FinishTile<Height>(values, epilogue, target, row);
}

template <int Height>
void FinishStoredTile(const float* stored, size_t stride, bool are_sums, const Epilogue& epilogue,
                      const Target& target, size_t row) {
  __m256 values[2 * Height];
  UNROLLED for (int i = 0; i < 2 * Height; ++i) {
    const __m256i bits = Load(stored + (row + i / 2) * stride + i % 2 * 8);
    values[i] = are_sums ? _mm256_cvtepi32_ps(bits) : _mm256_castsi256_ps(bits);
  }
  FinishTile<Height>(values, epilogue, target, row);
}

}  // namespace

void MultiplyAvx2(const Rows& input, const void* packed, const int32_t* initial,
                  const Epilogue& epilogue, const Target& target) {
  static constexpr decltype(&MultiplyTile<1>) kByHeight[kTileRows] = {
      MultiplyTile<1>, MultiplyTile<2>, MultiplyTile<3>,
      MultiplyTile<4>, MultiplyTile<5>, MultiplyTile<6>};
  const Avx2Panel& panel = *static_cast<const Avx2Panel*>(packed);
  for (size_t row = 0; row < target.rows;) {
    // The last two tiles share what is left: a very low tile would wait on its weights.
    const size_t left = target.rows - row;
    const size_t height = left <= kTileRows      ? left
                          : left < 2 * kTileRows ? (left + 1) / 2
                                                 : kTileRows;
    kByHeight[height - 1](input, panel, initial, epilogue, target, row);
    row += height;
  }
}

void FinishAvx2(const void* values, size_t stride, bool are_sums, const Epilogue& epilogue,
                const Target& target) {
  const auto* stored = static_cast<const float*>(values);
  size_t row = 0;
  for (; row + kTileRows <= target.rows; row += kTileRows) {
    FinishStoredTile<kTileRows>(stored, stride, are_sums, epilogue, target, row);
  }
  for (; row < target.rows; ++row)
    FinishStoredTile<1>(stored, stride, are_sums, epilogue, target, row);
}

}  // namespace fusewright
