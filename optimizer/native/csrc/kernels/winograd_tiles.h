// The input and output transforms of one tile. winograd.h has the algebra.
#pragma once

#include "kernels/tile.h"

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
template <typename V, typename Shorts = typename V::Shorts>
void TransformInput(const uint8_t* corner, size_t line_stride, size_t channels, uint8_t zero_point,
                    int16_t* positions, size_t stride) {
  constexpr size_t kStep = sizeof(Shorts) / sizeof(int16_t);
  if constexpr (kStep > kPanelWidth) {
    using Half = typename V::HalfShorts;
    if (channels < kStep)
      return TransformInput<V, Half>(corner, line_stride, channels, zero_point, positions, stride);
  }
  for (size_t next = 0; next < channels; next += kStep) {
    const size_t channel = next + kStep <= channels ? next : channels - kStep;
    Shorts halfway[kWinogradInputs][kWinogradInputs], line[kWinogradInputs];
    UNROLLED for (size_t y = 0; y < kWinogradInputs; ++y) {
      const uint8_t* first = Opaque(corner + y * line_stride + channel);
      UNROLLED for (size_t x = 0; x < kWinogradInputs; ++x) {
        V::LoadShorts(first + x * channels, line[x]);
      }
      Spread(line, halfway[y]);
    }
    UNROLLED for (size_t x = 0; x < kWinogradInputs; ++x) {
      Shorts column[kWinogradInputs];
      UNROLLED for (size_t y = 0; y < kWinogradInputs; ++y) line[y] = halfway[y][x];
      Spread(line, column);
      // A constant reaches only this position.
      if (x == 1) column[1] -= static_cast<int16_t>(36 * zero_point);
      int16_t* to = Opaque(positions + x * stride + channel);
      UNROLLED for (size_t y = 0; y < kWinogradInputs; ++y) {
        if (y > 0) to = Opaque(to + kWinogradInputs * stride);
        Store(column[y], to);
      }
    }
  }
}

// From some panels of channels for each position, to 4 lines of 4 pixels of exact sums. The next
// tile's positions follow, and are fetched meanwhile.
template <typename V>
void TransformOutput(const uint32_t* positions, size_t channels, int32_t* sums,
                     size_t line_stride) {
  using Words = typename V::Words;
  // The sums come out 576 = 9 * 2^6 times too large. This is 1 / 9 modulo 2^32.
  constexpr uint32_t kNinth = 0x38e38e39;
  const auto transform = [](auto panels, const uint32_t* first, int32_t* to,
                            size_t stride) INLINED_LAMBDA {
    constexpr size_t kChannels = panels.value * kPanelWidth;
    for (size_t lane = 0; lane < kChannels; lane += V::kLanes) {
      const uint32_t* from = Opaque(first + lane);
      Words halfway[kWinogradInputs][kWinogradOutputs], line[kWinogradInputs];
      UNROLLED for (size_t y = 0; y < kWinogradInputs; ++y) {
        UNROLLED for (size_t x = 0; x < kWinogradInputs; ++x) {
          line[x] = InRegister(Load<Words>(from + (y * kWinogradInputs + x) * kChannels));
          Prefetch<3>(from + (y * kWinogradInputs + x) * kChannels,
                      WinogradTileStride(kChannels) * kQuad);
        }
        Collect(line, halfway[y]);
        UNROLLED for (Words& each : halfway[y]) each = InRegister(each);
      }
      UNROLLED for (size_t x = 0; x < kWinogradOutputs; ++x) {
        Words column[kWinogradOutputs];
        UNROLLED for (size_t y = 0; y < kWinogradInputs; ++y) line[y] = halfway[y][x];
        Collect(line, column);
        UNROLLED for (size_t y = 0; y < kWinogradOutputs; ++y) {
          const auto exact = typename V::Ints(column[y] * kNinth) >> 6;
          Store(exact, to + y * stride + x * kChannels + lane);
        }
      }
    }
  };
  WithConstant<V::kPanelsAtOnce>(channels / kPanelWidth, transform, positions, sums, line_stride);
}

}  // namespace
}  // namespace fusewright
