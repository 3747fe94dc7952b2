// The microkernels in plain C++, on panels from PackBytes. They run on any CPU, and every other set
// must match their bits.
#include <cstring>

#include "kernels/rounding.h"
#include "kernels/tile.h"

namespace fusewright {
namespace {

struct Scalars {
  using Floats = float;
  using Ints = int32_t;
  static constexpr int kLanes = 1;

  static float Splat(float value) { return value; }
  static float ToFloats(int32_t sum) { return static_cast<float>(sum); }
  static float Max(float a, float b) { return a > b ? a : b; }
  static float Min(float a, float b) { return a < b ? a : b; }
  static float IfNegative(float a, float b) { return a < 0 ? b : a; }
  static float LoadLevels(const uint8_t* from) { return *from; }

  template <int Height, int Width>
  static void StoreLevels(const float (&values)[Height * Width], uint8_t zero_point,
                          uint8_t* output, size_t stride) {
    for (int i = 0; i < Height * Width; ++i) {
      output[Offset<Scalars, Width>(i, stride)] = RoundToUint8(values[i], zero_point);
    }
  }
};

}  // namespace

void MultiplyPlain(const Rows& input, const void* panel, const int32_t* initial,
                   const Epilogue& epilogue, const Target& target) {
  for (size_t row = 0; row < target.rows; ++row) {
    const uint8_t* bytes = input.data + row * input.stride;
    const auto* weights = static_cast<const int8_t*>(panel);
    int32_t sums[kPanelWidth];
    std::memcpy(sums, initial, sizeof sums);
    for (size_t k = 0; k < input.depth; ++k, weights += kPanelWidth) {
      // Left as a loop, this is what gets vectorized, and not the loop around it.
#pragma GCC unroll 1
      for (size_t column = 0; column < kPanelWidth; ++column) {
        sums[column] += static_cast<int16_t>(bytes[k] * weights[column]);
      }
    }
    FinishSums<Scalars, 1, kPanelWidth>(sums, epilogue, target, row);
  }
}

void FinishPlain(const void* values, size_t stride, bool are_sums, const Epilogue& epilogue,
                 const Target& target) {
  FinishByTiles<Scalars, 1>(values, stride, are_sums, epilogue, target);
}

}  // namespace fusewright
