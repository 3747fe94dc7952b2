// The depthwise microkernels, on lines of floats that are one panel wide: see depthwise.h.
#pragma once

#include "kernels/tile.h"

namespace fusewright {
namespace {

template <typename V>
void WidenPanel(const uint8_t* levels, size_t stride, size_t pixels, uint8_t zero_point,
                float* panel) {
  const float centre = zero_point;
  for (; pixels > 0; --pixels, levels += stride, panel += kPanelWidth) {
    UNROLLED for (size_t lane = 0; lane < kPanelWidth; lane += V::kLanes) {
      Store(V::LoadLevels(levels + lane) - centre, panel + lane);
    }
  }
}

template <typename V, int Height>
INLINED void ConvolveTile(const float* const* taps, size_t tap_count, size_t step,
                          const float* weights, const Epilogue& epilogue, const Target& target,
                          size_t row) {
  using Floats = typename V::Floats;
  constexpr int kWidth = kPanelVectors<V>;
  Floats sums[Height * kWidth];
  UNROLLED for (auto& sum : sums) sum = Floats{};
  const float* const* const end = taps + tap_count;
  do {
    Floats weight[kWidth];
    UNROLLED for (int i = 0; i < kWidth; ++i) weight[i] = Load<Floats>(weights + i * V::kLanes);
    const float* input = Opaque(*taps + row * step);
    ForEachVector<V, kWidth, Height * kWidth>(input, step, [&](int i, const float* from) {
      sums[i] = V::MultiplyAdd(Load<Floats>(from), weight[i % kWidth], sums[i]);
    });
    weights += kPanelWidth;
  } while (++taps != end);
  if (epilogue.type != Element::kSum) return FinishValues<V, Height>(sums, epilogue, target, row);

  int32_t* output = static_cast<int32_t*>(target.output) + row * target.stride;
  ForEachVector<V, kWidth, Height * kWidth>(output, target.stride, [&](int i, int32_t* to) {
    Store(__builtin_convertvector(sums[i], typename V::Ints), to);
  });
}

// Each tap points at its input for the first pixel; that of the next lies `step` floats on.
template <typename V>
void ConvolveLine(const float* const* taps, size_t tap_count, size_t step, const float* weights,
                  const Epilogue& epilogue, const Target& target) {
  ForEachTile<V::kTileRows>(target.rows, [&](auto height, size_t row) INLINED_LAMBDA {
    ConvolveTile<V, height.value>(taps, tap_count, step, weights, epilogue, target, row);
  });
}

}  // namespace
}  // namespace fusewright
