// The microkernels of pooling. Each folds the taps of some windows along one axis.
#pragma once

#include "kernels/rounding.h"
#include "kernels/vectors.h"

namespace fusewright {
namespace {

// Calls visit(Constant<lanes>, first) until `count` are covered. The last overlaps the one before.
template <int Lanes, typename Visit>
INLINED void ForEachPiece(size_t count, Visit visit) {
  if constexpr (Lanes > 1) {
    if (count < Lanes) return ForEachPiece<Lanes / 2>(count, visit);
  }
  for (size_t next = 0; next < count; next += Lanes) {
    visit(Constant<Lanes>(), next + Lanes <= count ? next : count - Lanes);
  }
}

template <typename V>
void FoldLargest(const uint8_t* levels, Windows windows, uint8_t* largest) {
  for (size_t i = 0; i < windows.count; ++i, levels += windows.stride, largest += windows.width) {
    ForEachPiece<sizeof(typename V::Shorts)>(windows.width, [&](auto lanes, size_t at) {
      using Bytes = typename VectorOf<uint8_t, lanes.value>::Type;
      Bytes total{};
      for (size_t tap = 0; tap < windows.taps; ++tap) {
        const auto next = Load<Bytes>(levels + tap * windows.tap_stride + at);
        total = next > total ? next : total;
      }
      Store(total, largest + at);
    });
  }
}

// Of one window.
template <typename V>
void FoldSums(const uint8_t* levels, Windows window, uint16_t* sums) {
  using Shorts = typename V::Shorts;
  constexpr size_t kLanes = sizeof(Shorts) / sizeof(int16_t);
  size_t at = 0;
  for (; at + kLanes <= window.width; at += kLanes) {
    typename VectorOf<uint16_t, kLanes>::Type total{};
    for (size_t tap = 0; tap < window.taps; ++tap) {
      Shorts next;
      V::LoadShorts(levels + tap * window.tap_stride + at, next);
      total += decltype(total)(next);
    }
    Store(total, sums + at);
  }
  for (; at < window.width; ++at) {
    sums[at] = 0;
    for (size_t tap = 0; tap < window.taps; ++tap) sums[at] += levels[tap * window.tap_stride + at];
  }
}

// The levels of (each window's sum - offset) * scale.
template <typename V>
void FoldMeans(const uint16_t* sums, Windows windows, int32_t offset, float scale,
               uint8_t zero_point, uint8_t* levels) {
  for (size_t i = 0; i < windows.count; ++i, sums += windows.stride, levels += windows.width) {
    ForEachPiece<kMaxPanels * kPanelWidth>(windows.width, [&](auto lanes, size_t at) {
      constexpr int kCount = lanes.value / V::kLanes;
      if constexpr (lanes.value >= kPanelWidth) {
        typename V::Ints totals[kCount];
        UNROLLED for (auto& total : totals) total = typename V::Ints{} - offset;
        for (size_t tap = 0; tap < windows.taps; ++tap) {
          const uint16_t* from = sums + tap * windows.tap_stride + at;
          UNROLLED for (int j = 0; j < kCount; ++j) totals[j] +=
              V::LoadCounts(from + j * V::kLanes);
        }
        typename V::Floats means[kCount];
        UNROLLED for (int j = 0; j < kCount; ++j) means[j] = ToFloats<V>(totals[j]) * scale;
        constexpr int kRows = kRowsOf<V, lanes.value / kPanelWidth>;
        V::template StoreLevels<kRows>(means, zero_point, levels + at, kPanelWidth);
      } else {
        for (size_t lane = at; lane < at + lanes.value; ++lane) {
          int32_t total = -offset;
          for (size_t tap = 0; tap < windows.taps; ++tap) {
            total += sums[tap * windows.tap_stride + lane];
          }
          levels[lane] = RoundToUint8(static_cast<float>(total) * scale, zero_point);
        }
      }
    });
  }
}

}  // namespace
}  // namespace fusewright
