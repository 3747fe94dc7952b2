// Products in which a quad of each row is broadcast and multiplied by a quad of each channel, on
// panels from PackQuads: floats, Winograd's int16, and bytes where the CPU has VNNI.
#pragma once

#include "kernels/tile.h"

namespace fusewright {
namespace {

constexpr size_t kQuadBytes = kQuad * kPanelWidth;
// Far enough ahead for weights that come from memory.
constexpr size_t kPrefetchDistance = 32 * kQuadBytes;

INLINED void Prefetch(const void* near, size_t ahead) {
  // As an integer, since the address may lie past the weights. That never faults.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(near) + ahead));
}

template <typename V, int Height, int Width, typename Sums, typename Add>
INLINED void AddQuads(const Rows& rows, size_t first_row, const void* panels,
                      Sums (&sums)[Height * Width], Add add) {
  using Ints = typename V::Ints;
  constexpr int kPerPanel = kPanelVectors<V>;
  const size_t stride = rows.stride, depth = (rows.depth + kQuad - 1) / kQuad * kQuad;
  const uint8_t* input = rows.data + first_row * stride;
  const uint8_t* const end = input + depth;
  const auto* quads = static_cast<const uint8_t*>(panels);
  do {
    Prefetch(quads, kPrefetchDistance);
    Ints weights[Width];
    UNROLLED for (int i = 0; i < Width; ++i) {
      weights[i] =
          Load<Ints>(quads + i / kPerPanel * depth * kPanelWidth + i % kPerPanel * sizeof(Ints));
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

template <typename V, int Height>
INLINED void MultiplyFloatsTile(const Rows& input, const void* panel, const Epilogue& epilogue,
                                const Target& target, size_t row) {
  using Floats = typename V::Floats;
  Floats sums[Height * kPanelVectors<V>];
  UNROLLED for (auto& sum : sums) sum = Floats{};
  AddQuads<V, Height, kPanelVectors<V>>(input, row, panel, sums, [](Floats sum, auto a, auto b) {
    return V::MultiplyAdd(Floats(a), Floats(b), sum);
  });
  FinishValues<V, Height>(sums, epilogue, target, row);
}

template <typename V>
void MultiplyFloats(const Rows& input, const void* panel, const int32_t*, const Epilogue& epilogue,
                    const Target& target) {
  ForEachTile<V::kTileRows>(target.rows, [&](auto height, size_t row) INLINED_LAMBDA {
    MultiplyFloatsTile<V, height.value>(input, panel, epilogue, target, row);
  });
}

template <typename V, int Height>
INLINED void MultiplyPairsTile(const Rows& input, const void* panel, uint32_t* output, size_t row) {
  using Words = typename V::Words;
  constexpr size_t kStride = kWinogradPositions * kPanelWidth;
  Words sums[Height * kPanelVectors<V>];
  UNROLLED for (auto& sum : sums) sum = Words{};
  AddQuads<V, Height, kPanelVectors<V>>(
      input, row, panel, sums, [](Words sum, auto a, auto b) { return V::AddPairs(sum, a, b); });
  StoreTile<V, kPanelVectors<V>>(sums, output + row * kStride, kStride);
}

template <typename V>
void MultiplyPairsWith(const Rows& input, size_t count, const void* panel, uint32_t* sums) {
  ForEachTile<V::kTileRows>(count, [&](auto height, size_t row) INLINED_LAMBDA {
    MultiplyPairsTile<V, height.value>(input, panel, sums, row);
  });
}

// `V` also has AddBytes(sums, levels, weights), which adds four products straight into 32 bits,
// so that any weights are exact.
template <typename V, int Height, int Width>
INLINED void MultiplyBytesTile(const Rows& input, const void* panels, const int32_t* initial,
                               const Epilogue& epilogue, const Target& target, size_t row) {
  using Ints = typename V::Ints;
  Ints sums[Height * Width];
  UNROLLED for (int i = 0; i < Height * Width; ++i) {
    sums[i] = Load<Ints>(initial + i % Width * V::kLanes);
  }
  AddQuads<V, Height, Width>(input, row, panels, sums,
                             [](Ints sum, Ints a, Ints b) { return V::AddBytes(sum, a, b); });
  FinishSums<V, Height, Width>(sums, epilogue, target, row);
}

template <typename V, int Panels>
void MultiplyBytes(const Rows& input, const void* panels, const int32_t* initial,
                   const Epilogue& epilogue, const Target& target) {
  ForEachTile<6>(target.rows, [&](auto height, size_t row) INLINED_LAMBDA {
    MultiplyBytesTile<V, height.value, Panels * kPanelVectors<V>>(input, panels, initial, epilogue,
                                                                  target, row);
  });
}

}  // namespace
}  // namespace fusewright
