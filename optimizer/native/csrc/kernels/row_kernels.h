// Microkernels that pass along one row: quantizing, averaging, normalizing and softmax.
#pragma once

#include "kernels/rounding.h"
#include "kernels/vectors.h"

namespace fusewright {
namespace {

template <typename V, typename Combine>
INLINED float Across(typename V::Floats lanes, Combine combine) {
  float values[V::kLanes];
  Store(lanes, values);
  UNROLLED for (int half = V::kLanes / 2; half > 0; half /= 2) {
    UNROLLED for (int i = 0; i < half; ++i) values[i] = combine(values[i], values[i + half]);
  }
  return values[0];
}

constexpr auto kLarger = [](float a, float b) { return a > b ? a : b; };
constexpr auto kSmaller = [](float a, float b) { return a < b ? a : b; };
constexpr auto kSum = [](float a, float b) { return a + b; };

template <typename V, int Panels, typename ToSteps>
INLINED void RoundPanels(const float* values, uint8_t zero_point, uint8_t* levels,
                         ToSteps to_steps) {
  typename V::Floats steps[Panels * kPanelVectors<V>];
  UNROLLED for (int i = 0; i < Panels * kPanelVectors<V>; ++i) {
    steps[i] = to_steps(Load<typename V::Floats>(values + i * V::kLanes));
  }
  V::template StoreLevels<Panels>(steps, zero_point, levels, kPanelWidth);
}

// `to_steps` takes a vector or a float.
template <typename V, typename ToSteps>
INLINED void RoundAll(const float* values, size_t count, uint8_t zero_point, uint8_t* levels,
                      ToSteps to_steps) {
  size_t i = 0;
  for (; i + 2 * kPanelWidth <= count; i += 2 * kPanelWidth) {
    RoundPanels<V, 2>(values + i, zero_point, levels + i, to_steps);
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

// The levels of (the sum of `taps` rows, `stride` apart, less `offset`) * scale.
template <typename V>
void AverageColumns(const uint16_t* first, size_t stride, size_t taps, size_t count, int32_t offset,
                    float scale, uint8_t zero_point, uint8_t* levels) {
  constexpr size_t kChunk = 256;
  for (size_t start = 0; start < count; start += kChunk) {
    const size_t size = count - start < kChunk ? count - start : kChunk;
    int32_t sums[kChunk];
    float means[kChunk];
    for (size_t i = 0; i < size; ++i) sums[i] = -offset;
    for (size_t tap = 0; tap < taps; ++tap) {
      for (size_t i = 0; i < size; ++i) sums[i] += first[tap * stride + start + i];
    }
    for (size_t i = 0; i < size; ++i) means[i] = static_cast<float>(sums[i]) * scale;
    RoundAll<V>(means, size, zero_point, levels + start, [](auto mean) { return mean; });
  }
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

// Quantizes (row - shift) * factor over its own range.
template <typename V>
RowGrid QuantizeRow(const float* row, size_t count, const float* shift, const float* factor,
                    float* scratch, uint8_t* levels) {
  using Floats = typename V::Floats;
  constexpr float kSmallestScale = 0x1p-100f;
  Floats lows{}, highs{};
  size_t i = 0;
  for (; i + V::kLanes <= count; i += V::kLanes) {
    const Floats value =
        (Load<Floats>(row + i) - Load<Floats>(shift + i)) * Load<Floats>(factor + i);
    Store(value, scratch + i);
    lows = V::Min(value, lows);
    highs = V::Max(value, highs);
  }
  float low = Across<V>(lows, kSmaller), high = Across<V>(highs, kLarger);
  for (; i < count; ++i) {
    scratch[i] = (row[i] - shift[i]) * factor[i];
    low = kSmaller(scratch[i], low);
    high = kLarger(scratch[i], high);
  }
  const float scale = kLarger((high - low) / 255, kSmallestScale), inverse = 1 / scale;
  const uint8_t zero_point = RoundToUint8(-low * inverse, 0);
  RoundAll<V>(scratch, count, zero_point, levels, [=](auto value) { return value * inverse; });
  return {scale, zero_point};
}

// Of term(value), which takes a vector or a float.
template <typename V, typename Term>
INLINED float Mean(const float* row, size_t count, Term term) {
  using Floats = typename V::Floats;
  Floats first{}, second{};
  size_t i = 0;
  for (; i + 2 * V::kLanes <= count; i += 2 * V::kLanes) {
    first += term(Load<Floats>(row + i));
    second += term(Load<Floats>(row + i + V::kLanes));
  }
  float total = Across<V>(first + second, kSum);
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
  const Floats power = x * kLog2OfE, rounded = power + kRounder;
  const Floats rest = (power - (rounded - kRounder)) * (1 / kLog2OfE);
  Floats series = V::Splat(1.0f / 120);
  constexpr float kTerms[] = {1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
  UNROLLED for (const float term : kTerms) series = V::MultiplyAdd(series, rest, V::Splat(term));
  const Floats whole = Floats((Words(rounded) + 127) << 23);
  return x < kLowest ? Floats{} : series * whole;
}

// In place. The row has room up to the next whole panel, and the mask may be null.
template <typename V>
void SoftmaxRow(float* __restrict row, size_t count, const float* __restrict mask) {
  using Floats = typename V::Floats;
  const size_t room = (count + V::kLanes - 1) / V::kLanes * V::kLanes;
  for (size_t i = 0; mask && i < count; ++i) row[i] += mask[i];
  for (size_t i = count; i < room; ++i) row[i] = -__builtin_inff();

  Floats highs = Load<Floats>(row), totals{};
  for (size_t i = V::kLanes; i < room; i += V::kLanes) highs = V::Max(Load<Floats>(row + i), highs);
  const float high = Across<V>(highs, kLarger);
  for (size_t i = 0; i < room; i += V::kLanes) {
    const Floats weight = Exp<V>(Load<Floats>(row + i) - high);
    Store(weight, row + i);
    totals += weight;
  }
  const float inverse = 1 / Across<V>(totals, kSum);
  for (size_t i = 0; i < room; i += V::kLanes) Store(Load<Floats>(row + i) * inverse, row + i);
}

}  // namespace
}  // namespace fusewright
