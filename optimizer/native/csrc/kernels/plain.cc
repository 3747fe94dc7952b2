// The microkernels for any CPU: no intrinsics, only the compiler's own vectors, on panels from
// PackBytes. Every other set must match their bits.
#include "kernels/vector_kernels.h"

namespace fusewright {
namespace {

struct PlainVectors {
  using Floats [[gnu::vector_size(16)]] = float;
  using Ints [[gnu::vector_size(16)]] = int32_t;
  using Words [[gnu::vector_size(16)]] = uint32_t;
  using Shorts [[gnu::vector_size(16)]] = int16_t;
  static constexpr int kLanes = 4, kTileRows = 2;

  static Floats Splat(float value) { return Floats{value, value, value, value}; }
  static Floats Max(Floats a, Floats b) { return a > b ? a : b; }
  static Floats Min(Floats a, Floats b) { return a < b ? a : b; }
  static Floats MultiplyAdd(Floats a, Floats b, Floats c) { return a * b + c; }

  static Words AddPairs(Words sums, Ints a, Ints b) {
    const auto low = [](Ints pairs) { return Ints(Words(pairs) << 16) >> 16; };
    return sums + Words(low(a) * low(b)) + Words((a >> 16) * (b >> 16));
  }

  static Ints BroadcastQuad(const uint8_t* from) { return Ints{} + Load<int32_t>(from); }

  static Floats LoadLevels(const uint8_t* from) {
    return ToFloats<PlainVectors>(Ints{from[0], from[1], from[2], from[3]});
  }

  static Shorts LoadShorts(const uint8_t* from) {
    using Bytes [[gnu::vector_size(8)]] = uint8_t;
    return __builtin_convertvector(Load<Bytes>(from), Shorts);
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

void MultiplyPlain(const Rows& input, const void* panel, const int32_t* initial,
                   const Epilogue& epilogue, const Target& target) {
  for (size_t row = 0; row < target.rows; ++row) {
    const uint8_t* bytes = input.data + row * input.stride;
    const auto* weights = static_cast<const int8_t*>(panel);
    int32_t sums[kPanelWidth];
    __builtin_memcpy(sums, initial, sizeof sums);
    for (size_t k = 0; k < input.depth; ++k, weights += kPanelWidth) {
      // Left as a loop, this is what gets vectorized, and not the loop around it.
#pragma GCC unroll 1
      for (size_t column = 0; column < kPanelWidth; ++column) {
        sums[column] += static_cast<int16_t>(bytes[k] * weights[column]);
      }
    }
    PlainVectors::Ints tile[kPanelVectors<PlainVectors>];
    __builtin_memcpy(tile, sums, sizeof sums);
    FinishSums<PlainVectors, 1>(tile, epilogue, target, row);
  }
}

void MultiplyPairsPlain(const Rows& input, size_t count, const void* panel, uint32_t* sums) {
  MultiplyPairsWith<PlainVectors>(input, count, panel, sums);
}

extern const VectorKernels kPlainKernels = VectorKernelsFor<PlainVectors>();

}  // namespace fusewright
