// The tile of both VNNI forms, on panels from PackQuads. vpdpbusd adds four products of an unsigned
// and a signed byte straight into 32 bits, so any weights are exact.
#pragma once

#include "kernels/tile.h"

namespace fusewright {
namespace {

// `V` also has BroadcastQuad(bytes) and AddProducts(sums, bytes, weights). Its `Ints` must have
// 32-bit lanes, which __m256i and __m512i do not: GCC would keep every sum in both types, and
// spill.
template <typename V, int Height, int Panels>
void MultiplyVnniTile(const Rows& rows, const void* panels, const int32_t* initial,
                      const Epilogue& epilogue, const Target& target, size_t first_row) {
  using Ints = typename V::Ints;
  constexpr int kPerPanel = kPanelWidth / V::kLanes, kWidth = Panels * kPerPanel;
  const size_t stride = rows.stride, depth = (rows.depth + kQuad - 1) / kQuad * kQuad;
  const uint8_t* input = rows.data + first_row * stride;
  const auto* quads = static_cast<const int8_t*>(panels);

  Ints sums[Height * kWidth];
  UNROLLED for (int i = 0; i < Height * kWidth; ++i) {
    sums[i] = Load<Ints>(initial + i % kWidth * V::kLanes);
  }
  const uint8_t* const end = input + depth;
  do {
    Ints weights[kWidth];
    UNROLLED for (int i = 0; i < kWidth; ++i) {
      weights[i] =
          Load<Ints>(quads + i / kPerPanel * depth * kPanelWidth + i % kPerPanel * sizeof(Ints));
    }
    UNROLLED for (int row = 0; row < Height; ++row) {
      const auto bytes = V::BroadcastQuad(input + row * stride);
      UNROLLED for (int i = 0; i < kWidth; ++i) {
        sums[row * kWidth + i] = V::AddProducts(sums[row * kWidth + i], bytes, weights[i]);
      }
    }
    quads += kQuad * kPanelWidth;
    input += kQuad;
  } while (input != end);
  FinishSums<V, Height, kWidth>(sums, epilogue, target, first_row);
}

template <typename V, int Panels>
void MultiplyVnni(const Rows& input, const void* panels, const int32_t* initial,
                  const Epilogue& epilogue, const Target& target) {
  static constexpr TileKernel* kByHeight[] = {
      MultiplyVnniTile<V, 1, Panels>, MultiplyVnniTile<V, 2, Panels>,
      MultiplyVnniTile<V, 3, Panels>, MultiplyVnniTile<V, 4, Panels>,
      MultiplyVnniTile<V, 5, Panels>, MultiplyVnniTile<V, 6, Panels>};
  MultiplyByTiles(kByHeight, input, panels, initial, epilogue, target);
}

}  // namespace
}  // namespace fusewright
