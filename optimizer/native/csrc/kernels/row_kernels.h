// Microkernels that pass along one row: quantizing, normalizing and activations.
#pragma once

#include "kernels/rounding.h"
#include "kernels/vectors.h"

namespace fusewright {
namespace {

// Zeros stand for what lies past the `count` elements.
template <typename Vector>
INLINED Vector LoadUpTo(const void* row, size_t at, size_t count) {
  const char* bytes = static_cast<const char*>(row);
  if (at + sizeof(Vector) / kQuad <= count) return Load<Vector>(bytes + at * kQuad);
  if (at >= count) return Vector{};
  char padded[sizeof(Vector)] = {};
  for (size_t i = 0; i < count - at; ++i) {
    __builtin_memcpy(Opaque(padded + i * kQuad), bytes + (at + i) * kQuad, kQuad);
  }
  return Load<Vector>(padded);
}

// Combines one half of the lanes with the other, until one lane is left.
template <typename V, typename Vector, typename Combine>
INLINED float Across(Vector lanes, Combine combine) {
  if constexpr (sizeof lanes == 2 * sizeof(float)) {
    return combine(float{lanes[0]}, float{lanes[1]});
  } else {
    typename VectorOf<float, sizeof lanes / sizeof(float) / 2>::Type halves[2];
    __builtin_memcpy(halves, &lanes, sizeof lanes);
    return Across<V>(combine(halves[0], halves[1]), combine);
  }
}

constexpr auto kLarger = [](auto a, auto b) { return a > b ? a : b; };
constexpr auto kSmaller = [](auto a, auto b) { return a < b ? a : b; };
constexpr auto kSum = [](auto a, auto b) { return a + b; };

template <typename V, int Panels, typename ToSteps>
INLINED void RoundPanels(const float* values, uint8_t zero_point, uint8_t* levels,
                         ToSteps to_steps) {
  typename V::Floats steps[Panels * kPanelVectors<V>];
  UNROLLED for (int i = 0; i < Panels * kPanelVectors<V>; ++i) {
    steps[i] = to_steps(Load<typename V::Floats>(values + i * V::kLanes));
  }
  V::template StoreLevels<kRowsOf<V, Panels>>(steps, zero_point, levels, kPanelWidth);
}

// `to_steps` takes a vector or a float.
template <typename V, typename ToSteps>
INLINED void RoundAll(const float* values, size_t count, uint8_t zero_point, uint8_t* levels,
                      ToSteps to_steps) {
  constexpr int kPanels = V::kPanelsAtOnce > 1 ? V::kPanelsAtOnce : 2;
  size_t i = 0;
  for (; i + kPanels * kPanelWidth <= count; i += kPanels * kPanelWidth) {
    RoundPanels<V, kPanels>(values + i, zero_point, levels + i, to_steps);
  }
  for (; i < count && count >= kPanelWidth; i += kPanelWidth) {
    const size_t first = i + kPanelWidth <= count ? i : count - kPanelWidth;
    RoundPanels<V, 1>(values + first, zero_point, levels + first, to_steps);
  }
  for (; i < count; ++i) levels[i] = RoundToUint8(to_steps(values[i]), zero_point);
}

template <typename V>
void Quantize(const float* values, size_t count, float scale, uint8_t zero_point, uint8_t* levels) {
  RoundAll<V>(values, count, zero_point, levels, [=](auto value) { return value / scale; });
}

// With the number of planes known, the compiler makes shuffles of this.
template <typename V>
void InterleaveThree(const uint8_t* __restrict planes, size_t stride, size_t count,
                     uint8_t* __restrict pixels) {
  for (size_t i = 0; i < count; ++i) {
    UNROLLED for (size_t plane = 0; plane < 3; ++plane) {
      pixels[3 * i + plane] = planes[plane * stride + i];
    }
  }
}

// Calls visit(i, chain) for each whole vector, and returns where they end. A step that
// builds on the last would wait for it, so the steps take turns among kChains results.
constexpr int kChains = 4;

template <typename V, typename Visit>
INLINED size_t InChains(size_t count, Visit visit) {
  size_t i = 0;
  for (; i + kChains * V::kLanes <= count; i += kChains * V::kLanes) {
    UNROLLED for (int chain = 0; chain < kChains; ++chain) visit(i + chain * V::kLanes, chain);
  }
  for (; i + V::kLanes <= count; i += V::kLanes) visit(i, 0);
  return i;
}

template <typename V, typename Combine>
INLINED float AcrossChains(const typename V::Floats (&chains)[kChains], Combine combine) {
  return Across<V>(combine(combine(chains[0], chains[1]), combine(chains[2], chains[3])), combine);
}

// Writes (row - shift) * factor, and returns the grid that spans it.
template <typename V>
INLINED RowGrid EvenOut(const float* row, size_t count, const float* shift, const float* factor,
                        float* evened) {
  using Floats = typename V::Floats;
  constexpr float kSmallestScale = 0x1p-100f;
  Floats lows[kChains] = {}, highs[kChains] = {};
  size_t i = InChains<V>(count, [&](size_t at, int chain) INLINED_LAMBDA {
    const Floats value =
        (Load<Floats>(row + at) - Load<Floats>(shift + at)) * Load<Floats>(factor + at);
    Store(value, evened + at);
    lows[chain] = V::Min(value, lows[chain]);
    highs[chain] = V::Max(value, highs[chain]);
  });
  float low = AcrossChains<V>(lows, kSmaller), high = AcrossChains<V>(highs, kLarger);
  for (; i < count; ++i) {
    evened[i] = (row[i] - shift[i]) * factor[i];
    low = kSmaller(evened[i], low);
    high = kLarger(evened[i], high);
  }
  const float scale = kLarger((high - low) / 255, kSmallestScale);
  return {scale, RoundToUint8(-low * (1 / scale), 0)};
}

// Quantizes each row of (rows - shift) * factor over its own range. `scratch` holds two rows: a
// grid takes long to find, so the row before is rounded meanwhile.
template <typename V>
void QuantizeEachRow(const FloatRows& given, const float* shift, const float* factor,
                     float* scratch, uint8_t* levels, RowGrid* grids) {
  const FloatRows rows = given;
  const size_t width = rows.width;
  for (size_t row = 0; row <= rows.count; ++row) {
    if (row < rows.count) {
      grids[row] = EvenOut<V>(rows.data + row * rows.stride, width, shift, factor,
                              scratch + row % 2 * width);
    }
    if (row == 0) continue;
    const float inverse = 1 / grids[row - 1].scale;
    RoundAll<V>(scratch + (row - 1) % 2 * width, width, grids[row - 1].zero_point,
                levels + (row - 1) * width, [=](auto value) { return value * inverse; });
  }
}

// Rounds so that the largest magnitude becomes `levels`, into rows that follow one another, and
// returns what 1 is worth. That is not finite if a value is not.
template <typename V>
float RoundToShorts(const FloatRows& given, float levels, int16_t* __restrict shorts) {
  const FloatRows rows = given;
  const float smallest = kSmallestPeak;
  int32_t largest = Load<int32_t>(&smallest);  // As integers, NaN is larger than all.
  for (size_t row = 0; row < rows.count; ++row) {
    for (size_t i = 0; i < rows.width; ++i) {
      largest = kLarger(Load<int32_t>(rows.data + row * rows.stride + i) & INT32_MAX, largest);
    }
  }
  const float peak = Load<float>(&largest), factor = levels / peak;
  for (size_t row = 0; row < rows.count; ++row, shorts += rows.width) {
    for (size_t i = 0; i < rows.width; ++i) {
      const float rounded = rows.data[row * rows.stride + i] * factor + kRounder;
      shorts[i] = static_cast<int16_t>(Load<int32_t>(&rounded));
    }
  }
  return peak / levels;
}

// Of term(value), which takes a vector or a float.
template <typename V, typename Term>
INLINED float Mean(const float* row, size_t count, Term term) {
  using Floats = typename V::Floats;
  Floats totals[kChains] = {};
  size_t i = InChains<V>(count, [&](size_t at, int chain) INLINED_LAMBDA {
    totals[chain] += term(Load<Floats>(row + at));
  });
  float total = AcrossChains<V>(totals, kSum);
  for (; i < count; ++i) total += term(row[i]);
  return total / static_cast<float>(count);
}

template <typename V>
void NormalizeRow(const float* __restrict row, size_t count, const float* scale, const float* bias,
                  float epsilon, float* __restrict output) {
  const float mean = Mean<V>(row, count, [](auto value) { return value; });
  const float variance =
      Mean<V>(row, count, [=](auto value) { return (value - mean) * (value - mean); });
  const float inverse = 1 / __builtin_sqrtf(variance + epsilon);
  for (size_t i = 0; i < count; ++i) output[i] = (row[i] - mean) * inverse * scale[i] + bias[i];
}

// For x <= 0, within 4e-6 of the result. It is 0 well before it would be a slow subnormal.
template <typename V>
INLINED typename V::Floats Exp(typename V::Floats x) {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  constexpr float kLog2OfE = 1.44269504f, kLowest = -60;
  const Floats rounded = V::MultiplyAdd(x, V::Splat(kLog2OfE), V::Splat(kRounder + 127));
  const Floats rest = V::MultiplyAdd(rounded - (kRounder + 127), V::Splat(-1 / kLog2OfE), x);
  Floats series = V::Splat(1.0f / 120);
  constexpr float kTerms[] = {1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
  UNROLLED for (const float term : kTerms) series = V::MultiplyAdd(series, rest, V::Splat(term));
  return x < kLowest ? Floats{} : series * Floats(Words(rounded) << 23);
}

// Sets each value to the sigmoid of itself plus its addend, or with a gain of 2 to the tanh.
template <typename V>
void Squash(const float* addends, float gain, size_t count, float* values) {
  using Floats = typename V::Floats;
  for (size_t i = 0; i < count; i += V::kLanes) {
    const Floats x =
        (LoadUpTo<Floats>(values, i, count) + LoadUpTo<Floats>(addends, i, count)) * gain;
    const Floats small = Exp<V>(x > 0 ? -x : x);
    const Floats result = (x > 0 ? V::Splat(gain) : small * gain) / (small + 1) - (gain - 1);
    if (i + V::kLanes <= count) {
      Store(result, values + i);
    } else {
      for (size_t lane = 0; lane < count - i; ++lane) values[i + lane] = result[lane];
    }
  }
}

}  // namespace
}  // namespace fusewright
