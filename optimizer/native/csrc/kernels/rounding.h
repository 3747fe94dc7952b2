#pragma once

#include <cstdint>

namespace fusewright {

// A float this large has no fraction bits, so adding it rounds to an integer.
inline constexpr float kRounder = 3 << 22;

// saturate(round_half_even(steps) + zero_point), in a form that compilers vectorize. NaN gives 0.
// Static, so that each file keeps a copy built with its own flags.
static inline uint8_t RoundToUint8(float steps, uint8_t zero_point) {
  const float lowest = -zero_point;
  const float highest = 255 - zero_point;
  steps = steps > lowest ? steps : lowest;
  steps = steps < highest ? steps : highest;
  return static_cast<uint8_t>(static_cast<int32_t>(steps + kRounder - kRounder) + zero_point);
}

}  // namespace fusewright
