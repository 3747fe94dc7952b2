// The input and output transforms of one tile. byte_winograd.h has the algebra.
#pragma once

#include "kernels/shuffles.h"
#include "kernels/tile.h"

namespace fusewright {
namespace {

// B' d.
template <typename Shorts>
INLINED void SpreadFour(Shorts& first, Shorts& second, Shorts& third, Shorts& fourth) {
  const Shorts sum = second + third, gap = third - second;
  first -= third;
  fourth = second - fourth;
  second = sum;
  third = gap;
}

// Writes the largest lane of each vector.
template <typename V, int Count>
INLINED void LargestOfEach(typename V::Shorts (&vectors)[Count], int32_t* largest) {
  using Shorts = typename V::Shorts;
  using Floats = typename V::Floats;
  const auto larger = [](auto a, auto b) { return a > b ? a : b; };
  UNROLLED for (int first = 0; first < Count; first += V::kLanes) {
    Floats some[V::kLanes];
    UNROLLED for (int i = 0; i < V::kLanes; ++i) some[i] = Floats(vectors[first + i]);
    const auto pairs = typename V::Ints(FoldEach<V>(
        some, [&](Floats a, Floats b) { return Floats(larger(Shorts(a), Shorts(b))); }));
    Store(larger(pairs >> 16, pairs & 0xffff), largest + first);
  }
}

// From 4x4 pixels of at least 32 channels, to a row of levels around 128 for each position,
// `stride` apart, and what a level is worth in each. `wide` has room for the rows before they are
// rounded.
template <typename V>
void SpreadBytes(const uint8_t* corner, size_t line_stride, size_t channels, uint8_t zero_point,
                 int16_t* wide, uint8_t* levels, size_t stride, float* steps) {
  using Shorts = typename V::Shorts;
  constexpr int kCount = kByteWinogradPositions;
  constexpr size_t kStep = sizeof(Shorts) / sizeof(int16_t);
  Shorts peaks[kCount] = {};
  for (size_t next = 0; next < channels; next += kStep) {
    const size_t channel = next + kStep <= channels ? next : channels - kStep;
    Shorts d[4][4];
    UNROLLED for (int y = 0; y < 4; ++y) {
      const uint8_t* first = Opaque(corner + y * line_stride + channel);
      UNROLLED for (int x = 0; x < 4; ++x) V::LoadShorts(first + x * channels, d[y][x]);
      SpreadFour(d[y][0], d[y][1], d[y][2], d[y][3]);
    }
    UNROLLED for (int x = 0; x < 4; ++x) SpreadFour(d[0][x], d[1][x], d[2][x], d[3][x]);
    d[1][1] -= static_cast<int16_t>(4 * zero_point);  // A constant reaches only this position.
    ForEachVector<V, 1, kCount>(wide + channel, channels, [&](int i, int16_t* to) {
      const Shorts value = d[i / 4][i % 4], size = value < 0 ? -value : value;
      peaks[i] = size > peaks[i] ? size : peaks[i];
      Store(value, to);
    });
  }

  // A level is the high byte of value * multiplier, which stays within 16 bits.
  int32_t multipliers[kCount];
  LargestOfEach<V>(peaks, multipliers);
  UNROLLED for (int i = 0; i < kCount; i += V::kLanes) {
    const auto peak = V::Max(ToFloats<V>(Load<typename V::Ints>(multipliers + i)), V::Splat(127));
    const auto multiplier = __builtin_convertvector(127 * 256 / peak, typename V::Ints);
    Store(multiplier, multipliers + i);
    Store(256 / ToFloats<V>(multiplier), steps + i);
  }
  for (int i = 0; i < kCount; ++i, wide += channels, levels += stride) {
    using Counts = typename VectorOf<uint16_t, kStep>::Type;
    const auto multiplier = static_cast<uint16_t>(multipliers[i]);
    for (size_t next = 0; next < channels; next += kStep) {
      const size_t channel = next + kStep <= channels ? next : channels - kStep;
      const Counts high = (Load<Counts>(wide + channel) * multiplier + 0x8080) >> 8;
      Store(__builtin_convertvector(high, typename VectorOf<uint8_t, kStep>::Type),
            levels + channel);
    }
  }
}

// From some panels of sums for each position, and their steps, to 2 lines of 2 pixels of floats.
template <typename V>
void CollectFloats(const int32_t* sums, size_t channels, const float* input_steps,
                   const float* weight_steps, float* output, size_t line_stride) {
  using Floats = typename V::Floats;
  for (size_t lane = 0; lane < channels; lane += V::kLanes) {
    Floats halfway[4][2];
    size_t at = lane;
    UNROLLED for (int y = 0; y < 4; ++y) {
      Floats m[4];
      UNROLLED for (int x = 0; x < 4; ++x, at += channels) {
        asm("" : "+r"(at));  // As Opaque does.
        Prefetch<3>(sums + at, (kByteWinogradPositions * channels + kPanelWidth) * kQuad);
        m[x] = ToFloats<V>(Load<typename V::Ints>(sums + at)) * input_steps[4 * y + x] *
               Load<Floats>(weight_steps + at);
      }
      halfway[y][0] = m[0] + m[1] + m[2];
      halfway[y][1] = m[1] - m[2] - m[3];
    }
    UNROLLED for (int x = 0; x < 2; ++x) {
      float* to = output + x * channels + lane;
      Store(halfway[0][x] + halfway[1][x] + halfway[2][x], to);
      Store(halfway[1][x] - halfway[2][x] - halfway[3][x], to + line_stride);
    }
  }
}

}  // namespace
}  // namespace fusewright
