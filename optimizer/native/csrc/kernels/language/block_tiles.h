// The blockwise product, for one row on the packed panels, and for many on unpacked ones.
//
// `P` says how an instruction set multiplies a quad of weights by one of the input in each lane:
//   Begin(start), Add(sums, weights, levels), and End(sums, scales), which gives floats
//   Scales(line, is_second, is_short), from a vector of a line of scales
//   kHasUnits, for Levels::kBoundedInUnits
#pragma once

#include "kernels/language/microkernel.h"
#include "kernels/vectors.h"

namespace fusewright {
namespace {

// For a product whose sums are int32 throughout.
template <typename V>
struct WideSums {
  using Floats = typename V::Floats;
  static constexpr bool kHasUnits = false;

  INLINED static Floats Scales(typename V::Words line, bool is_second, bool is_short) {
    return Floats(line << (is_second ? 16 : 0) & (is_short ? 0xffff0000 : ~0u));
  }
  INLINED static typename V::Ints Begin(int32_t start) { return typename V::Ints{} + start; }
  INLINED static Floats End(typename V::Ints sums, Floats scales) {
    return ToFloats<V>(sums) * scales;
  }
};

// Of one line in each panel, the part that a vector of the tile holds.
template <typename V, typename Vector>
INLINED Vector LoadColumn(const uint8_t* line, size_t panel_bytes, int column) {
  constexpr int kEach = kPanelVectors<V>;
  return Load<Vector>(line + column / kEach * panel_bytes + column % kEach * sizeof(Vector));
}

// One quad of a step, with a byte for each level.
template <typename V, int Bits>
INLINED typename V::Ints LoadQuad(const uint8_t* lines, size_t panel_bytes, int column,
                                  size_t quad) {
  using Ints = typename V::Ints;
  const auto line = [=](size_t index) INLINED_LAMBDA {
    return LoadColumn<V, typename V::Words>(lines + index * kLineBytes, panel_bytes, column);
  };
  if (Bits == 8) return Ints(line(quad));
  if (Bits == 4) return Ints(line(quad / 2) >> quad % 2 * 4 & 0x0f0f0f0f);
  if (quad < 3) return Ints(line(quad) & 0x3f3f3f3f);
  constexpr uint32_t kTop = 0xc0c0c0c0;
  return Ints((line(0) & kTop) >> 6 | (line(1) & kTop) >> 4 | (line(2) & kTop) >> 2);
}

template <typename V, int Bits>
void UnpackPanels(const BlockFormat& given, const uint8_t* lines, size_t count, uint8_t* to) {
  const BlockFormat format = given;  // A copy, which the stores cannot alias.
  for (; count > 0; --count) {
    for (size_t block = 0; block < format.blocks; ++block) {
      size_t kept = format.has_offsets + !(format.has_short_scales && block % 2) +
                    (block == 0 && format.levels == Levels::kBoundedInUnits);
      for (; kept > 0; --kept, lines += kLineBytes, to += kLineBytes) {
        __builtin_memcpy(to, lines, kLineBytes);
      }
      for (size_t k = 0; k < format.block; k += kBlockStep, lines += Bits * kLineBytes / 2) {
        UNROLLED for (size_t quad = 0; quad < kBlockStep / kQuad; ++quad) {
          UNROLLED for (int column = 0; column < kPanelVectors<V>; ++column) {
            Store(LoadQuad<V, Bits>(lines, 0, column, quad), to);
            to += sizeof(typename V::Ints);
          }
        }
      }
    }
  }
}

template <typename V, typename P, int Bits, typename Sums, int Height, int Columns>
INLINED void AddStep(const int8_t* levels, const uint8_t* lines, size_t panel_bytes,
                     Sums (&sums)[Height][Columns]) {
  using Ints = typename V::Ints;
  UNROLLED for (size_t quad = 0; quad < kBlockStep / kQuad; ++quad) {
    Ints weights[Columns];
    UNROLLED for (int column = 0; column < Columns; ++column) {
      weights[column] = LoadQuad<V, Bits>(lines, panel_bytes, column, quad);
    }
    UNROLLED for (int row = 0; row < Height; ++row) {
      const int8_t* from = levels + row * kBlockStep + quad * kQuad;
      const Ints input = V::BroadcastQuad(reinterpret_cast<const uint8_t*>(from));
      UNROLLED for (int column = 0; column < Columns; ++column) {
        sums[row][column] = P::Add(sums[row][column], weights[column], input);
      }
    }
  }
}

// The integer sums fill the registers. The float totals, which change once a block, stay in memory.
template <typename V, typename P, int Bits, int Height, int Panels>
[[gnu::noinline]] void MultiplyBlockTile(const BlockTile& tile, const BlockFormat& given,
                                         const uint8_t* lines, uintptr_t ahead, float* totals,
                                         size_t stride) {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  constexpr int kColumns = Panels * kPanelVectors<V>;
  const BlockFormat format = given;
  const int8_t* levels = tile.levels;
  const BlockGrid* grids = tile.grids;
  Floats own[Height * kColumns];
  UNROLLED for (Floats& total : own) total = Floats{};

  const uint8_t *const units = lines, *scales = nullptr;
  if (P::kHasUnits) lines += kLineBytes;
  for (size_t block = 0; block < format.blocks; ++block, grids += Height) {
    const bool is_second = format.has_short_scales && block % 2;
    if (!is_second) scales = lines, lines += kLineBytes;
    if (format.has_offsets) {
      UNROLLED for (int column = 0; column < kColumns; ++column) {
        const Floats offset = LoadColumn<V, Floats>(lines, format.panel_bytes, column);
        for (int row = 0; row < Height; ++row) {
          Opaque(own)[row * kColumns + column] += offset * grids[row].sum;
        }
      }
      lines += kLineBytes;
    }

    decltype(P::Begin(0)) sums[Height][kColumns];
    UNROLLED for (int row = 0; row < Height; ++row) {
      UNROLLED for (auto& sum : sums[row]) sum = P::Begin(grids[row].start);
    }
    size_t left = format.block;
    do {
      if (Height > 1) __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      AddStep<V, P, Bits>(levels, lines, format.panel_bytes, sums);
      levels += Height * kBlockStep, lines += Bits * kLineBytes / 2, ahead += kLineBytes;
    } while (left -= kBlockStep);

    Floats* total = Opaque(own);
    decltype(P::Scales(Words{}, false, false)) scale[kColumns];
    UNROLLED for (int column = 0; column < kColumns; ++column) {
      scale[column] = P::Scales(LoadColumn<V, Words>(scales, format.panel_bytes, column), is_second,
                                format.has_short_scales);
    }
    UNROLLED for (int row = 0; row < Height; ++row) {
      const Floats row_scale = V::Splat(grids[row].scale);
      UNROLLED for (int column = 0; column < kColumns; ++column) {
        Floats& its = total[row * kColumns + column];
        its = V::MultiplyAdd(P::End(sums[row][column], scale[column]), row_scale, its);
      }
    }
  }
  UNROLLED for (int column = 0; column < kColumns; ++column) {
    const Floats unit =
        P::kHasUnits ? LoadColumn<V, Floats>(units, format.panel_bytes, column) : V::Splat(1);
    for (int row = 0; row < Height; ++row) {
      Store(own[row * kColumns + column] * unit, totals + row * stride + column * V::kLanes);
    }
  }
}

// Finds the tile's height from `Height` down, and takes as many panels at a time as suit that.
template <typename S, typename P, int Bits, int Height = Bits == 8 ? S::kTileRows : 1,
          int Panels = Height == 1 ? S::kRowPanels : S::kTilePanels>
void MultiplyBlocks(const BlockTile& tile, const BlockFormat& format, const uint8_t* panels,
                    size_t count, uintptr_t ahead, float* sums, size_t first = 0) {
  if constexpr (Height > 1) {
    constexpr int kLower = Height > 4 ? 4 : Height > 2 ? 2 : 1;
    if (tile.height < Height) {
      return MultiplyBlocks<S, P, Bits, kLower>(tile, format, panels, count, ahead, sums);
    }
  }
  for (; first + Panels <= count; first += Panels) {
    MultiplyBlockTile<typename S::Vectors, P, Bits, Height, Panels>(
        tile, format, panels + first * format.panel_bytes, ahead, sums + first * kPanelWidth,
        count * kPanelWidth);
  }
  if constexpr (Panels > kPanelPair) {
    MultiplyBlocks<S, P, Bits, Height, Panels / 2>(tile, format, panels, count, ahead, sums, first);
  }
}

}  // namespace
}  // namespace fusewright
