// Products in which a quad of each row is broadcast and multiplied by a quad of each channel, on
// panels from PackQuads: floats, Winograd's int16, and bytes where the CPU has VNNI.
#pragma once

#include "kernels/tile.h"

namespace fusewright {
namespace {

constexpr size_t kQuadBytes = kQuad * kPanelWidth;
constexpr size_t kStreamAhead = 16 * kQuadBytes;

// Each tile fetches its share of the panels that follow these. Weights then come from memory at an
// even pace, where otherwise the first tile would wait for all of them.
constexpr int kShareBits = 16;

// The bytes to fetch for each quad of one row, as a fixed-point number.
INLINED size_t ShareOfRow(const Target& target) {
  return static_cast<uint32_t>(target.panels * kQuadBytes << kShareBits) /
         (static_cast<uint32_t>(target.rows) | (target.rows == 0));
}

template <typename V, int Height, int Width, typename Sums, typename Add>
INLINED void AddQuads(const Rows& rows, size_t first_row, size_t share, const void* panels,
                      Sums (&sums)[Height * Width], Add add) {
  using Ints = typename V::Ints;
  constexpr int kPerPanel = kPanelVectors<V>;
  constexpr size_t kStepBytes = Width * sizeof(Ints);
  const size_t stride = rows.stride, quad_count = (rows.depth + kQuad - 1) / kQuad;
  const size_t panel_bytes = quad_count * kQuadBytes;
  const uint8_t* input = rows.data + first_row * stride;
  const uint8_t* const end = input + quad_count * kQuad;
  const auto* quads = static_cast<const uint8_t*>(panels);
  const size_t pace = (share * Height >> kShareBits) + 1;
  uintptr_t ahead = reinterpret_cast<uintptr_t>(panels) +
                    quad_count * (kStepBytes + (share * first_row >> kShareBits));
  do {
    if constexpr (Height > 2) {
      Prefetch(nullptr, ahead);
      ahead += pace;
    } else {
      // So few rows only wait for memory, which is fastest where every panel is a stream.
      UNROLLED for (int i = 0; i < Width / kPerPanel; ++i) {
        Prefetch<3>(quads + i * panel_bytes, kStreamAhead);
      }
    }
    Ints weights[Width];
    UNROLLED for (int i = 0; i < Width; ++i) {
      weights[i] = Load<Ints>(quads + i / kPerPanel * panel_bytes + i % kPerPanel * sizeof(Ints));
    }
    UNROLLED for (int row = 0; row < Height; ++row) {
      const Ints quad = V::BroadcastQuad(input + row * stride);
      UNROLLED for (int i = 0; i < Width; ++i) {
        sums[row * Width + i] = add(sums[row * Width + i], quad, weights[i]);
      }
    }
    quads += kQuadBytes;
    input += kQuad;
  } while (input != end);
}

template <typename V>
void MultiplyFloats(const Rows& input, const void* panels, const int32_t*, const Epilogue& epilogue,
                    const Target& target) {
  using Floats = typename V::Floats;
  const size_t share = ShareOfRow(target);
  ForEachTileOf<V>(target, [&](auto height, auto width, size_t row) INLINED_LAMBDA {
    PrefetchTile<height.value, width.value * V::kLanes>(epilogue, target, row);
    Floats sums[height.value * width.value];
    UNROLLED for (auto& sum : sums) sum = Floats{};
    AddQuads<V, height.value, width.value>(
        input, row, share, panels, sums,
        [](Floats sum, auto a, auto b) { return V::MultiplyAdd(Floats(a), Floats(b), sum); });
    FinishValues<V, height.value, width.value>(sums, epilogue, target, row);
  });
}

template <typename V>
void MultiplyPairsWith(const Rows& input, const void* panels, const Epilogue& epilogue,
                       const Target& target) {
  using Ints = typename V::Ints;
  const size_t share = ShareOfRow(target);
  ForEachTileOf<V>(target, [&](auto height, auto width, size_t row) INLINED_LAMBDA {
    PrefetchTile<height.value, width.value * V::kLanes>(epilogue, target, row);
    Ints sums[height.value * width.value];
    UNROLLED for (auto& sum : sums) sum = Ints{};
    AddQuads<V, height.value, width.value>(
        input, row, share, panels, sums,
        [](Ints sum, Ints a, Ints b) { return V::AddPairs(sum, a, b); });
    FinishSums<V, height.value, width.value>(sums, epilogue, target, row);
  });
}

// `V` also has AddBytes(sums, levels, weights), which adds four products straight into 32 bits,
// so that any weights are exact.
template <typename V>
void MultiplyBytes(const Rows& input, const void* panels, const int32_t* initial,
                   const Epilogue& epilogue, const Target& target) {
  using Ints = typename V::Ints;
  const size_t share = ShareOfRow(target);
  ForEachTileOf<V>(target, [&](auto height, auto width, size_t row) INLINED_LAMBDA {
    PrefetchTile<height.value, width.value * V::kLanes>(epilogue, target, row);
    Ints sums[height.value * width.value];
    UNROLLED for (int i = 0; i < height.value * width.value; ++i) {
      sums[i] = Load<Ints>(initial + i % width.value * V::kLanes);
    }
    AddQuads<V, height.value, width.value>(
        input, row, share, panels, sums,
        [](Ints sum, Ints a, Ints b) { return V::AddBytes(sum, a, b); });
    FinishSums<V, height.value, width.value>(sums, epilogue, target, row);
  });
}

}  // namespace
}  // namespace fusewright
