// The vectors of vectors.h for any CPU: the compiler's own, with no intrinsics.
#pragma once

#include "kernels/rounding.h"
#include "kernels/vectors.h"

namespace fusewright {
namespace {

struct PlainVectors {
  using Floats [[gnu::vector_size(16)]] = float;
  using Ints [[gnu::vector_size(16)]] = int32_t;
  using Words [[gnu::vector_size(16)]] = uint32_t;
  using Shorts [[gnu::vector_size(16)]] = int16_t;
  static constexpr int kLanes = 4, kTileRows = 2, kPanelsAtOnce = 1;

  static Floats Splat(float value) { return Floats{value, value, value, value}; }
  static Floats Max(Floats a, Floats b) { return a > b ? a : b; }
  static Floats Min(Floats a, Floats b) { return a < b ? a : b; }
  static Floats MultiplyAdd(Floats a, Floats b, Floats c) { return a * b + c; }

  static Ints AddPairs(Ints sums, Ints a, Ints b) {
    const auto low = [](Ints pairs) { return Ints(Words(pairs) << 16) >> 16; };
    return Ints(Words(sums) + Words(low(a) * low(b)) + Words((a >> 16) * (b >> 16)));
  }

  static Ints BroadcastQuad(const uint8_t* from) { return Ints{} + Load<int32_t>(from); }

  static Floats LoadLevels(const uint8_t* from) {
    return ToFloats<PlainVectors>(Ints{from[0], from[1], from[2], from[3]});
  }

  static Ints LoadCounts(const uint16_t* from) { return Ints{from[0], from[1], from[2], from[3]}; }

  static void LoadShorts(const uint8_t* from, Shorts& to) {
    using Bytes [[gnu::vector_size(8)]] = uint8_t;
    to = __builtin_convertvector(Load<Bytes>(from), Shorts);
  }

  template <int Height>
  static void StoreLevels(const Floats (&values)[Height * 4], uint8_t zero_point, uint8_t* output,
                          size_t stride) {
    for (int row = 0; row < Height; ++row) {
      float steps[kPanelWidth];
      __builtin_memcpy(steps, values + 4 * row, sizeof steps);
      for (size_t i = 0; i < kPanelWidth; ++i) {
        output[row * stride + i] = RoundToUint8(steps[i], zero_point);
      }
    }
  }
};

}  // namespace
}  // namespace fusewright
