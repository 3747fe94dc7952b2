// The microkernels of byte_depthwise.h, for vectors that have AddBytes and WidenLevels.
#pragma once

#include "kernels/tile.h"

namespace fusewright {
namespace {

template <typename V, int Count = kQuad>
INLINED void StackInside(const Stacking& stacking, size_t count, uint32_t* quads) {
  using Words = typename V::Words;
  if constexpr (Count > 0) {
    if (stacking.count < Count) return StackInside<V, Count - 1>(stacking, count, quads);
  }
  const Stacking lines = stacking;  // A copy, which the stores cannot alias.
  Words shifts[kQuad];
  UNROLLED for (int i = 0; i < Count; ++i) shifts[i] = Words{} + lines.lines[i].shift;
  size_t at = 0;
  for (; at + V::kLanes <= count; at += V::kLanes) {
    Words quad = Words{} + lines.rest;
    UNROLLED for (int i = 0; i < Count; ++i) {
      quad |= Words(V::WidenLevels(lines.lines[i].levels + at)) << shifts[i];
    }
    Store(quad, quads + at);
  }
  for (; at < count; ++at) {
    uint32_t quad = lines.rest;
    for (int i = 0; i < Count; ++i)
      quad |= uint32_t{lines.lines[i].levels[at]} << lines.lines[i].shift;
    quads[at] = quad;
  }
}

template <typename V>
void StackLines(const Stacking& stacking, size_t before, size_t count, size_t after,
                uint32_t* quads) {
  const auto pad = [padding = typename V::Words{} + stacking.padding](uint32_t* to, size_t size) {
    for (size_t at = 0; at < size; at += V::kLanes) Store(padding, Opaque(to + at));
  };
  pad(quads, before);
  StackInside<V>(stacking, count, quads + before);
  pad(quads + before + count, after);
}

template <typename V>
void ConvolveStacks(const uint32_t* stacks, const Taps& taps, const void* packed,
                    const int32_t* initial, const Epilogue& epilogue, const Target& target) {
  using Ints = typename V::Ints;
  ForEachTileOf<V>(target, [&](auto height, auto width, size_t row) INLINED_LAMBDA {
    constexpr int kWidth = width.value, kCount = height.value * kWidth;
    Ints sums[kCount];
    UNROLLED for (int i = 0; i < kCount; ++i) sums[i] =
        Load<Ints>(initial + i % kWidth * V::kLanes);
    const auto* weights = static_cast<const int32_t*>(packed);
    const size_t *offset = taps.offsets, *const end = offset + taps.count, step = taps.step;
    do {
      Ints weight[kWidth];
      UNROLLED for (int i = 0; i < kWidth; ++i) weight[i] = Load<Ints>(weights + i * V::kLanes);
      const uint32_t* input = Opaque(stacks + *offset + row * step);
      ForEachVector<V, kWidth, kCount>(input, step, [&](int i, const uint32_t* from) {
        sums[i] = V::AddBytes(sums[i], Load<Ints>(from), weight[i % kWidth]);
      });
      weights += kWidth * V::kLanes;
    } while (++offset != end);
    FinishSums<V, height.value, kWidth>(sums, epilogue, target, row);
  });
}

template <typename V>
constexpr ByteKernels ByteKernelsFor() {
  return {StackLines<V>, ConvolveStacks<V>};
}

}  // namespace
}  // namespace fusewright
