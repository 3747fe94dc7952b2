// The 128-bit vectors of vectors.h, for both ARM forms.
#pragma once

#include <arm_neon.h>

#include "kernels/vectors.h"

namespace fusewright {
namespace {

struct NeonVectors {
  using Floats = float32x4_t;
  using Ints = int32x4_t;
  using Words = uint32x4_t;
  using Shorts = int16x8_t;
  static constexpr int kLanes = 4, kTileRows = 4, kPanelsAtOnce = 1;

  INLINED static Floats Splat(float value) { return vdupq_n_f32(value); }
  // Not fmax and fmin, which treat NaN and the sign of zero in another way.
  INLINED static Floats Max(Floats a, Floats b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
  INLINED static Floats Min(Floats a, Floats b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
  INLINED static Floats MultiplyAdd(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

  INLINED static Ints AddPairs(Ints sums, Ints a, Ints b) {
    const Shorts left = vreinterpretq_s16_s32(a), right = vreinterpretq_s16_s32(b);
    const Ints low = vmull_s16(vget_low_s16(left), vget_low_s16(right));
    return Ints(Words(sums) + Words(vpaddq_s32(low, vmull_high_s16(left, right))));
  }

  INLINED static Ints BroadcastQuad(const uint8_t* from) {
    return vdupq_n_s32(Load<int32_t>(from));
  }

  INLINED static uint8x8_t LoadQuad(const uint8_t* from) {
    return vreinterpret_u8_u32(vdup_n_u32(Load<uint32_t>(from)));
  }

  INLINED static Floats LoadLevels(const uint8_t* from) {
    return vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(LoadQuad(from)))));
  }

  INLINED static Ints LoadCounts(const uint16_t* from) {
    return vreinterpretq_s32_u32(vmovl_u16(vld1_u16(from)));
  }

  INLINED static void LoadShorts(const uint8_t* from, Shorts& to) {
    to = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(from)));
  }

  // The conversion saturates, but would take NaN to the zero point and not to level 0.
  INLINED static Ints Round(Floats value) {
    return vcvtnq_s32_f32(vmaxnmq_f32(value, Splat(-255)));
  }

  INLINED static int16x8_t RoundPair(Floats left, Floats right, int16x8_t zero_point) {
    return vqaddq_s16(vqmovn_high_s32(vqmovn_s32(Round(left)), Round(right)), zero_point);
  }

  template <int Height>
  INLINED static void StoreLevels(const Floats (&values)[Height * 4], uint8_t zero_point,
                                  uint8_t* output, size_t stride) {
    const int16x8_t offset = vdupq_n_s16(zero_point);
    UNROLLED for (int row = 0; row < Height; ++row) {
      const int16x8_t left = RoundPair(values[4 * row], values[4 * row + 1], offset);
      const int16x8_t right = RoundPair(values[4 * row + 2], values[4 * row + 3], offset);
      vst1q_u8(output + row * stride, vqmovun_high_s16(vqmovun_s16(left), right));
    }
  }
};

}  // namespace
}  // namespace fusewright
