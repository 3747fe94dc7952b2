// What comes before and after a blockwise product: RMSNorm, quantizing, and the epilogue.
#pragma once

#include "kernels/language/lanes.h"
#include "kernels/language/microkernel.h"

namespace fusewright {
namespace {

template <typename V>
INLINED float InverseRms(const float* row, size_t count, float epsilon) {
  return 1 / __builtin_sqrtf(Mean<V>(row, count, [](auto x) { return x * x; }) + epsilon);
}

template <typename V>
void NormalizeByRms(const float* __restrict row, size_t count, const Norm& norm,
                    float* __restrict output) {
  const float inverse = InverseRms<V>(row, count, norm.epsilon), *gain = norm.gain;
  for (size_t i = 0; i < count; ++i) output[i] = row[i] * inverse * gain[i];
}

// Up to kLanes blocks of one row, so that a vector holds all their scales.
template <typename S>
INLINED void QuantizeSomeBlocks(const float* values, size_t count, float factor,
                                const BlockFormat& format, BlockTile to) {
  using V = typename S::Vectors;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  constexpr float kSmallestScale = 0x1p-100f;
  constexpr int32_t kLastTwoOfQuads[] = {0, 0, -1, -1, 0, 0, -1, -1, 0, 0, -1, -1, 0, 0, -1, -1};
  const size_t block = format.block;

  Floats each[V::kLanes], uppers[V::kLanes];
  for (size_t i = 0; i < V::kLanes; ++i) {
    Floats peak{};
    for (size_t k = 0; i < count && k < block; k += V::kLanes) {
      peak = V::Max(Magnitude<V>(Load<Floats>(values + i * block + k)), peak);
    }
    each[i] = uppers[i] = peak;
  }
  const Floats peaks =
      FoldEach<V>(each, [](auto a, auto b) INLINED_LAMBDA { return V::Max(a, b); });
  const Floats steps = V::Max(peaks / 127.0f, V::Splat(kSmallestScale)), inverses = 1.0f / steps;

  for (size_t i = 0; i < count; ++i) {
    const Floats inverse = V::Splat(inverses[i]);
    Floats sum{};
    for (size_t k = 0; k < block; k += kBlockStep, to.levels += to.height * kBlockStep) {
      typename V::Ints levels[kBlockStep / V::kLanes];
      UNROLLED for (size_t j = 0; j < kBlockStep / V::kLanes; ++j) {
        const Floats raised =
            Load<Floats>(values + i * block + k + j * V::kLanes) * inverse + kRounder;
        levels[j] = typename V::Ints(raised);
        sum += raised - kRounder;
      }
      S::StoreLowBytes(levels, to.levels);
    }
    each[i] = sum;
    uppers[i] = Floats(Words(sum) & Load<Words>(kLastTwoOfQuads));
  }
  // A NaN leaves no trace in the peak or the levels, so it travels on in the scale.
  const Floats sums = SumEach<V>(each), scales = steps * factor + sums * 0.0f;
  const auto start_for = [&](Floats sum) INLINED_LAMBDA {
    const Floats start = (sum == sum ? sum : Floats{}) * static_cast<float>(-format.middle);
    return Words(__builtin_convertvector(start, typename V::Ints));
  };
  Words starts = start_for(sums);
  if (format.levels >= Levels::kBounded) {
    const Words upper = start_for(SumEach<V>(uppers));
    starts = ((starts - upper) & 0xffff) | upper << 16;
  }
  const Floats restored = sums * scales;
  for (size_t i = 0; i < count; ++i) {
    to.grids[i * to.height] = {static_cast<int32_t>(starts[i]), scales[i], restored[i]};
  }
}

// A norm's divisor goes into the scales. The levels then do not depend on the order of its sum,
// and are the same on every instruction set and in the op's definition.
template <typename S>
void QuantizeBlocks(const float* rows, size_t depth, const Norm& norm, const BlockFormat& format,
                    float* __restrict scratch, const BlockTile& tile) {
  using V = typename S::Vectors;
  const size_t padded = format.blocks * format.block;
  for (size_t i = depth; i < padded; ++i) scratch[i] = 0;
  for (size_t row = 0; row < tile.height; ++row) {
    const float* values = rows + row * depth;
    float factor = 1;
    if (const float* gain = norm.gain) {
      factor = InverseRms<V>(values, depth, norm.epsilon);
      for (size_t i = 0; i < depth; ++i) scratch[i] = values[i] * gain[i];
      values = scratch;
    } else if (padded != depth) {
      __builtin_memcpy(scratch, values, depth * sizeof(float));
      values = scratch;
    }
    for (size_t first = 0; first < format.blocks; first += V::kLanes) {
      const size_t left = format.blocks - first, at = first * format.block;
      QuantizeSomeBlocks<S>(values + at, left < V::kLanes ? left : V::kLanes, factor, format,
                            {tile.levels + at * tile.height + row * kBlockStep,
                             tile.grids + first * tile.height + row, tile.height});
    }
  }
}

template <typename V>
INLINED typename V::Floats Gate(typename V::Floats x, float linear, float cubic) {
  const auto slope = x * (x * cubic * x + linear), small = Exp<V>(-Magnitude<V>(slope));
  return x * (slope > 0 ? V::Splat(1) : small) / (small + 1.0f);
}

template <typename V>
void FinishBlocks(const BlockEpilogue& given) {
  using Floats = typename V::Floats;
  const BlockEpilogue own = given;  // No store can change a copy.
  for (size_t row = 0; row < own.rows; ++row) {
    for (size_t i = 0; i < own.channels; i += V::kLanes) {
      const size_t from = row * own.sums_stride + i, to = row * own.stride + i;
      Floats value = Load<Floats>(own.sums + from) + Load<Floats>(own.bias + i);
      if (own.gate_sums) {
        const Floats gate = Load<Floats>(own.gate_sums + from) + Load<Floats>(own.gate_bias + i);
        value *= Gate<V>(gate, own.linear, own.cubic);
      }
      if (i + V::kLanes <= own.channels) {
        Store(own.residual ? value + Load<Floats>(own.residual + to) : value, own.output + to);
        continue;
      }
      float last[V::kLanes];
      Store(value, last);
      for (size_t j = 0; i + j < own.channels; ++j) {
        own.output[to + j] = own.residual ? last[j] + own.residual[to + j] : last[j];
      }
    }
  }
}

}  // namespace
}  // namespace fusewright
