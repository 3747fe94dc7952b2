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
[[gnu::noinline]] void ConvolveTile(const float* const* taps, size_t tap_count, size_t stride,
                                    const float* weights, const Epilogue& epilogue,
                                    const Target& target, size_t row) {
  using Floats = typename V::Floats;
  constexpr int kWidth = kPanelVectors<V>;
  Floats sums[Height * kWidth];
  UNROLLED for (auto& sum : sums) sum = Floats{};
  const float* const* const end = taps + tap_count;
  do {
    const float* input = *taps + row * stride;
    UNROLLED for (int column = 0; column < kWidth; ++column) {
      const auto weight = Load<Floats>(weights + column * V::kLanes);
      UNROLLED for (int i = column; i < Height * kWidth; i += kWidth) {
        sums[i] =
            V::MultiplyAdd(Load<Floats>(input + Offset<V, kWidth>(i, stride)), weight, sums[i]);
      }
    }
    weights += kPanelWidth;
  } while (++taps != end);
  if (epilogue.type != Element::kSum) return FinishValues<V, Height>(sums, epilogue, target, row);

  int32_t* output = static_cast<int32_t*>(target.output) + row * target.stride;
  UNROLLED for (int i = 0; i < Height * kWidth; ++i) {
    Store(__builtin_convertvector(sums[i], typename V::Ints),
          output + Offset<V, kWidth>(i, target.stride));
  }
}

// Each tap points at its input for the first pixel; that of the next lies `stride` further on.
template <typename V>
void ConvolveLine(const float* const* taps, size_t tap_count, size_t stride, const float* weights,
                  const Epilogue& epilogue, const Target& target) {
  ForEachTile<V::kTileRows>(target.rows, [&](auto height, size_t row) {
    ConvolveTile<V, height.value>(taps, tap_count, stride, weights, epilogue, target, row);
  });
}

}  // namespace
}  // namespace fusewright
