// Both ARM forms, but for their product. A tile is 4 rows of a panel: 16 registers of sums.
#pragma once

#include "kernels/language/all_kernels.h"
#include "kernels/neon_vectors.h"

namespace fusewright {
namespace {

template <int32x4_t (&AddQuads)(int32x4_t sums, int8x16_t weights, int8x16_t levels)>
struct NeonSet {
  using Vectors = NeonVectors;
  using Ints = Vectors::Ints;
  static constexpr int kTileRows = 4, kTilePanels = 1, kRowPanels = 2;
  static constexpr int kQueryVectors = 4, kKeyRows = 4;
  static constexpr bool kHasSignedBytes = true, kHasShortLanes = false;

  struct Bytes : WideSums<Vectors> {
    INLINED static Ints Add(Ints sums, Ints weights, Ints levels) {
      return AddQuads(sums, vreinterpretq_s8_s32(weights), vreinterpretq_s8_s32(levels));
    }
  };

  INLINED static void StoreLowBytes(const Ints (&lanes)[4], int8_t* to) {
    const int16x8_t left = vmovn_high_s32(vmovn_s32(lanes[0]), lanes[1]);
    const int16x8_t right = vmovn_high_s32(vmovn_s32(lanes[2]), lanes[3]);
    vst1q_s8(to, vmovn_high_s16(vmovn_s16(left), right));
  }
};

}  // namespace
}  // namespace fusewright
