// Compiles the microkernels for language models for one instruction set, `S`:
//
//   Vectors                    those of ../vectors.h
//   kTileRows, kTilePanels     the integer sums that fit in the registers
//   kRowPanels                 the same for a single row, up to kStreams
//   kQueryVectors, kKeyRows    likewise for attention's floats
//   Bytes                      the product of block_tiles.h
//   kHasShortLanes             whether it also has one named after each further kind of Levels
//   kHasSignedBytes            whether Bytes takes signed weights
//   StoreLowBytes(ints, to)    the lowest byte of each of a step's lanes
#pragma once

#include "kernels/language/block_rows.h"
#include "kernels/language/block_tiles.h"
#include "kernels/language/cache_tiles.h"

namespace fusewright {
namespace {

template <typename V>
void UnpackAnyWidth(const BlockFormat& format, const uint8_t* panels, size_t count, uint8_t* to) {
  (format.bits == 4 ? UnpackPanels<V, 4> : UnpackPanels<V, 6>)(format, panels, count, to);
}

template <typename S, typename P>
auto* InWidth(size_t bits) {
  return bits == 8   ? MultiplyBlocks<S, P, 8>
         : bits == 6 ? MultiplyBlocks<S, P, 6>
                     : MultiplyBlocks<S, P, 4>;
}

template <typename S>
auto* ProductFor(const BlockFormat& format) {
  if constexpr (S::kHasShortLanes) {
    return format.levels == Levels::kAny     ? MultiplyBlocks<S, typename S::Bytes, 8>
           : format.levels == Levels::kSmall ? InWidth<S, typename S::Small>(format.bits)
           : format.levels == Levels::kBounded
               ? InWidth<S, typename S::Bounded>(format.bits)
               : InWidth<S, typename S::BoundedInUnits>(format.bits);
  } else {
    return InWidth<S, typename S::Bytes>(format.bits);
  }
}

template <typename S>
void MultiplyAnyWidth(const BlockTile& tile, const BlockFormat& format, const uint8_t* panels,
                      size_t count, uintptr_t ahead, float* sums) {
  ProductFor<S>(format)(tile, format, panels, count, ahead, sums, 0);
}

template <typename S>
constexpr LanguageKernels LanguageKernelsFor() {
  using V = typename S::Vectors;
  static_assert(S::kTileRows <= kMaxTileRows && S::kQueryVectors * V::kLanes <= kMaxQueries);
  return {S::kTileRows,        S::kQueryVectors * V::kLanes,
          S::kHasSignedBytes,  S::kHasShortLanes,
          QuantizeBlocks<S>,   UnpackAnyWidth<V>,
          MultiplyAnyWidth<S>, FinishBlocks<V>,
          NormalizeByRms<V>,   RotateHead<V>,
          AttendTile<S>};
}

}  // namespace
}  // namespace fusewright
