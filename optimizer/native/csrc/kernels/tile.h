// What the microkernels share: the epilogue of a tile of sums, and the walk over tiles.
//
// A tile is Height rows of Width vectors, row by row in one array. `V` names the vectors. Its types
// `Floats` and `Ints` have kLanes lanes and the arithmetic operators, and it has these functions:
//
//   Splat(x), ToFloats(ints), LoadLevels(bytes)
//   Max(a, b), Min(a, b)       a > b ? a : b and a < b ? a : b, to the bit, so b for a NaN
//   IfNegative(a, b)           a < 0 ? b : a
//   StoreLevels<Height, Width> RoundToUint8 of a tile
#pragma once

#include "kernels/microkernel.h"

// Unrolled and inlined, every index into a tile is a constant, so that the tile lives in registers.
#define UNROLLED _Pragma("GCC unroll 24")
#define INLINED [[gnu::always_inline]] inline

namespace fusewright {
// Each file gets copies of its own, since the linker might otherwise keep one that was compiled
// with wider flags for everyone. For the same reason, nothing here uses the standard library.
namespace {

template <typename Vector>
INLINED Vector Load(const void* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

// Where vector `i` of a tile lies, in elements.
template <typename V, int Width>
constexpr size_t Offset(int i, size_t stride) {
  return i / Width * stride + i % Width * V::kLanes;
}

template <typename V, int Height, int Width, typename Vector, typename Element>
INLINED void StoreTile(const Vector (&tile)[Height * Width], Element* output, size_t stride) {
  UNROLLED for (int i = 0; i < Height * Width; ++i) {
    const Vector vector = tile[i];
    __builtin_memcpy(output + Offset<V, Width>(i, stride), &vector, sizeof vector);
  }
}

template <typename V, int Height, int Width>
INLINED void ApplyStep(const Step& step, const uint8_t* operand, size_t stride,
                       typename V::Floats (&values)[Height * Width]) {
  switch (step.kind) {
    case Step::Kind::kClip: {
      const auto low = V::Splat(step.clip.low), high = V::Splat(step.clip.high);
      UNROLLED for (auto& value : values) value = V::Min(V::Max(value, low), high);
      break;
    }
    case Step::Kind::kAdd: {
      const auto scale = V::Splat(step.operand.scale);
      const auto zero_point = V::Splat(step.operand.zero_point);
      UNROLLED for (int i = 0; i < Height * Width; ++i) {
        values[i] += (V::LoadLevels(operand + Offset<V, Width>(i, stride)) - zero_point) * scale;
      }
      break;
    }
    case Step::Kind::kLeakyRelu: {
      const auto slope = V::Splat(step.slope);
      UNROLLED for (auto& value : values) value = V::IfNegative(value, value * slope);
      break;
    }
  }
}

template <typename V, int Height, int Width>
INLINED void FinishValues(typename V::Floats (&values)[Height * Width], const Epilogue& epilogue,
                          const Target& target, size_t row) {
  const size_t stride = target.stride, start = row * stride;
  UNROLLED for (int column = 0; column < Width; ++column) {
    const size_t channel = target.channel + column * V::kLanes;
    const auto scale = Load<typename V::Floats>(epilogue.scale + channel);
    const auto bias = Load<typename V::Floats>(epilogue.bias + channel);
    UNROLLED for (int i = 0; i < Height; ++i) {
      values[i * Width + column] = values[i * Width + column] * scale + bias;
    }
  }
  const uint8_t* operand = target.operand ? target.operand + start : nullptr;
  for (size_t step = 0; step < epilogue.step_count; ++step) {
    ApplyStep<V, Height, Width>(epilogue.steps[step], operand, stride, values);
  }
  if (epilogue.type == OutputType::kUint8) {
    return V::template StoreLevels<Height, Width>(
        values, epilogue.zero_point, static_cast<uint8_t*>(target.output) + start, stride);
  }
  StoreTile<V, Height, Width>(values, static_cast<float*>(target.output) + start, stride);
}

template <typename V, int Height, int Width>
INLINED void FinishSums(const typename V::Ints (&sums)[Height * Width], const Epilogue& epilogue,
                        const Target& target, size_t row) {
  if (epilogue.type == OutputType::kSums) {
    int32_t* output = static_cast<int32_t*>(target.output) + row * target.stride;
    return StoreTile<V, Height, Width>(sums, output, target.stride);
  }
  typename V::Floats values[Height * Width];
  UNROLLED for (int i = 0; i < Height * Width; ++i) values[i] = V::ToFloats(sums[i]);
  FinishValues<V, Height, Width>(values, epilogue, target, row);
}

template <typename V, int Height>
void FinishStoredTile(const float* stored, size_t stride, bool are_sums, const Epilogue& epilogue,
                      const Target& target, size_t row) {
  constexpr int kWidth = kPanelWidth / V::kLanes;
  typename V::Floats values[Height * kWidth];
  UNROLLED for (int i = 0; i < Height * kWidth; ++i) {
    const float* from = stored + row * stride + Offset<V, kWidth>(i, stride);
    values[i] =
        are_sums ? V::ToFloats(Load<typename V::Ints>(from)) : Load<typename V::Floats>(from);
  }
  FinishValues<V, Height, kWidth>(values, epilogue, target, row);
}

// A whole Finish.
template <typename V, int Height>
INLINED void FinishByTiles(const void* values, size_t stride, bool are_sums,
                           const Epilogue& epilogue, const Target& target) {
  const auto* stored = static_cast<const float*>(values);
  size_t row = 0;
  for (; row + Height <= target.rows; row += Height) {
    FinishStoredTile<V, Height>(stored, stride, are_sums, epilogue, target, row);
  }
  for (; row < target.rows; ++row) {
    FinishStoredTile<V, 1>(stored, stride, are_sums, epilogue, target, row);
  }
}

// A Multiply of the one tile that starts at `row`.
using TileKernel = void(const Rows& input, const void* panels, const int32_t* initial,
                        const Epilogue& epilogue, const Target& target, size_t row);

// A whole Multiply, from its kernels for tiles of 1 to Height rows.
template <size_t Height>
INLINED void MultiplyByTiles(TileKernel* const (&by_height)[Height], const Rows& input,
                             const void* panels, const int32_t* initial, const Epilogue& epilogue,
                             const Target& target) {
  for (size_t row = 0; row < target.rows;) {
    // The last two tiles share what is left: a very low tile would wait on its weights.
    const size_t left = target.rows - row;
    const size_t height = left <= Height ? left : left < 2 * Height ? (left + 1) / 2 : Height;
    by_height[height - 1](input, panels, initial, epilogue, target, row);
    row += height;
  }
}

}  // namespace
}  // namespace fusewright
