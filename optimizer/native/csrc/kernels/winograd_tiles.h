// The input and output transforms of one tile. winograd.h has the algebra.
#pragma once

#include "kernels/vectors.h"

namespace fusewright {
namespace {

// B' d. It grows values tenfold, so both passes take 255 to 25,500, which fits in an int16.
template <typename Shorts>
INLINED void Spread(const Shorts (&d)[kWinogradInputs], Shorts (&out)[kWinogradInputs]) {
  const Shorts even = d[4] - d[2], odd = d[3] - d[1];
  const Shorts far_even = d[4] - d[2] * 4, far_odd = d[3] - d[1] * 4;
  out[0] = (d[0] - d[2]) * 4 + even;
  out[1] = far_even + far_odd;
  out[2] = far_even - far_odd;
  out[3] = even + (odd + odd);
  out[4] = even - (odd + odd);
  out[5] = d[5] - d[3] - odd * 4;
}

// A' m, modulo 2^32.
template <typename Words>
INLINED void Collect(const Words (&m)[kWinogradInputs], Words (&out)[kWinogradOutputs]) {
  const Words near_sum = m[1] + m[2], near_gap = m[1] - m[2];
  const Words far_sum = m[3] + m[4], far_gap = (m[3] - m[4]) * 2;
  out[0] = m[0] + near_sum + far_sum;
  out[1] = near_gap + far_gap;
  out[2] = near_sum + far_sum * 4;
  out[3] = near_gap + (far_gap + m[5]) * 4;
}

// From 6x6 pixels of at least 16 channels, to one row for each position, `stride` apart.
template <typename V>
void TransformInput(const uint8_t* const* pixels, size_t channels, uint8_t zero_point,
                    int16_t* positions, size_t stride) {
  using Shorts = typename V::Shorts;
  constexpr size_t kStep = sizeof(Shorts) / sizeof(int16_t);
  const int16_t centre = zero_point;
  for (size_t next = 0; next < channels; next += kStep) {
    const size_t channel = next + kStep <= channels ? next : channels - kStep;
    Shorts halfway[kWinogradInputs][kWinogradInputs], line[kWinogradInputs];
    for (size_t y = 0; y < kWinogradInputs; ++y) {
      UNROLLED for (size_t x = 0; x < kWinogradInputs; ++x) {
        line[x] = V::LoadShorts(pixels[y * kWinogradInputs + x] + channel) - centre;
      }
      Spread(line, halfway[y]);
    }
    for (size_t x = 0; x < kWinogradInputs; ++x) {
      Shorts column[kWinogradInputs];
      UNROLLED for (size_t y = 0; y < kWinogradInputs; ++y) line[y] = halfway[y][x];
      Spread(line, column);
      UNROLLED for (size_t y = 0; y < kWinogradInputs; ++y) {
        Store(column[y], positions + (y * kWinogradInputs + x) * stride + channel);
      }
    }
  }
}

// From one panel for each position, to 4 lines of 4 panels of exact sums.
template <typename V>
void TransformOutput(const uint32_t* positions, int32_t* sums, size_t line_stride) {
  using Words = typename V::Words;
  // The sums come out 576 = 9 * 2^6 times too large. This is 1 / 9 modulo 2^32.
  constexpr uint32_t kNinth = 0x38e38e39;
  for (size_t lane = 0; lane < kPanelWidth; lane += V::kLanes) {
    Words halfway[kWinogradInputs][kWinogradOutputs], line[kWinogradInputs];
    UNROLLED for (size_t y = 0; y < kWinogradInputs; ++y) {
      UNROLLED for (size_t x = 0; x < kWinogradInputs; ++x) {
        line[x] = Load<Words>(positions + (y * kWinogradInputs + x) * kPanelWidth + lane);
      }
      Collect(line, halfway[y]);
    }
    UNROLLED for (size_t x = 0; x < kWinogradOutputs; ++x) {
      Words column[kWinogradOutputs];
      UNROLLED for (size_t y = 0; y < kWinogradInputs; ++y) line[y] = halfway[y][x];
      Collect(line, column);
      UNROLLED for (size_t y = 0; y < kWinogradOutputs; ++y) {
        const auto exact = typename V::Ints(column[y] * kNinth) >> 6;
        Store(exact, sums + y * line_stride + x * kPanelWidth + lane);
      }
    }
  }
}

}  // namespace
}  // namespace fusewright
