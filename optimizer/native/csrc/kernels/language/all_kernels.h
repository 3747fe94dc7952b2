// Compiles the microkernels for language models for one instruction set, `S`:
//
//   Vectors                    those of ../vectors.h
//   kTileRows, kTilePanels     the integer sums that fit in the registers
//   kRowPanels                 the same for a single row, up to kStreams
//   kQueryVectors, kKeyRows    likewise for attention's floats
//   Bytes, Nibbles             the products of block_tiles.h, for 8 and 4 bits
//   ShortNibbles               the same for blocks of up to 32, whose sums fit in 16 bits
//   kHasSignedBytes            whether Bytes takes signed weights
//   StoreLowBytes(ints, to)    the lowest byte of each of a step's lanes
#pragma once

#include "kernels/language/block_rows.h"
#include "kernels/language/block_tiles.h"
#include "kernels/language/cache_tiles.h"

namespace fusewright {
namespace {

template <typename S>
void MultiplyAnyWidth(const BlockTile& tile, const BlockFormat& format, const uint8_t* panels,
                      size_t count, uintptr_t ahead, float* sums) {
  constexpr size_t kLongestShortBlock = 32;  // 16 products of 15 and 127 in each half of a lane.
  if (format.bits == 8) {
    MultiplyBlocks<S, typename S::Bytes, 8>(tile, format, panels, count, ahead, sums);
  } else if (format.block <= kLongestShortBlock) {
    MultiplyBlocks<S, typename S::ShortNibbles, 4>(tile, format, panels, count, ahead, sums);
  } else {
    MultiplyBlocks<S, typename S::Nibbles, 4>(tile, format, panels, count, ahead, sums);
  }
}

template <typename S>
constexpr LanguageKernels LanguageKernelsFor() {
  using V = typename S::Vectors;
  static_assert(S::kTileRows <= kMaxTileRows && S::kQueryVectors * V::kLanes <= kMaxQueries);
  return {S::kTileRows,        S::kQueryVectors * V::kLanes,
          S::kHasSignedBytes,  QuantizeBlocks<S>,
          MultiplyAnyWidth<S>, FinishBlocks<V>,
          NormalizeByRms<V>,   RotateHead<V>,
          AttendTile<S>};
}

}  // namespace
}  // namespace fusewright
