// The epilogue of a tile of sums, and the walk over tiles.
// A tile is Height rows of Width vectors, row by row in one array.
#pragma once

#include "kernels/vectors.h"

namespace fusewright {
namespace {

// Where vector `i` of a tile lies, in elements.
template <typename V, int Width>
constexpr size_t Offset(int i, size_t stride) {
  return i / Width * stride + i % Width * V::kLanes;
}

template <typename V, int Width, typename Vector, int Count, typename Stored>
INLINED void StoreTile(const Vector (&tile)[Count], Stored* output, size_t stride) {
  UNROLLED for (int i = 0; i < Count; ++i) Store(tile[i], output + Offset<V, Width>(i, stride));
}

// An S-shaped curve from 0 to 1, as a ratio of polynomials: no exp, so the same bits everywhere.
template <typename V>
INLINED typename V::Floats Curve(typename V::Floats value, const float* arguments) {
  const float *above = arguments + 1, *below = arguments + 5;
  const auto t = Clamp<V>(value * arguments[0], -1, 1), u = t * t;
  const auto numerator = (((u * above[3] + above[2]) * u + above[1]) * u + above[0]) * t;
  const auto denominator = ((u * below[2] + below[1]) * u + below[0]) * u + 1.0f;
  return Clamp<V>(numerator / denominator + 0.5f, 0, 1);
}

// These need more registers than a tile leaves. Out of line, they cost the other steps nothing.
template <typename V>
[[gnu::noinline]] void ApplyGate(const Step step, typename V::Floats* values, int count) {
  const float* arguments = step.arguments;
  if (step.kind == Step::Kind::kHardGate) {
    for (int i = 0; i < count; ++i) {
      values[i] *= Clamp<V>(values[i] * arguments[0] + arguments[1], arguments[2], arguments[3]);
    }
  } else if (step.kind == Step::Kind::kGate) {
    for (int i = 0; i < count; ++i) values[i] *= Curve<V>(values[i], arguments);
  } else {
    for (int i = 0; i < count; ++i) values[i] = Curve<V>(values[i], arguments);
  }
}

template <typename V, int Width, int Count, typename Combine>
INLINED void ApplyOperand(const Step& step, const Operand& operand, size_t row,
                          typename V::Floats (&values)[Count], Combine combine) {
  const float scale = step.arguments[0], zero_point = step.arguments[1];
  const size_t stride = operand.stride;
  if (operand.type == Element::kLevel) {
    const uint8_t* levels = static_cast<const uint8_t*>(operand.data) + row * stride;
    UNROLLED for (int i = 0; i < Count; ++i) {
      const auto other = V::LoadLevels(levels + Offset<V, Width>(i, stride));
      values[i] = combine(values[i], (other - zero_point) * scale);
    }
  } else {
    const float* floats = static_cast<const float*>(operand.data) + row * stride;
    UNROLLED for (int i = 0; i < Count; ++i) {
      const auto other = Load<typename V::Floats>(floats + Offset<V, Width>(i, stride));
      values[i] = combine(values[i], (other - zero_point) * scale);
    }
  }
}

template <typename V, int Width, int Count>
INLINED void ApplyStep(const Step& step, const Operand& operand, size_t row,
                       typename V::Floats (&values)[Count]) {
  using Floats = typename V::Floats;
  const float first = step.arguments[0], second = step.arguments[1];
  if (step.kind == Step::Kind::kClip) {
    UNROLLED for (auto& value : values) value = Clamp<V>(value, first, second);
  } else if (step.kind == Step::Kind::kAdd) {
    ApplyOperand<V, Width>(step, operand, row, values, [](Floats a, Floats b) { return a + b; });
  } else if (step.kind == Step::Kind::kLeakyRelu) {
    UNROLLED for (auto& value : values) value = value < 0 ? value * first : value;
  } else if (step.kind == Step::Kind::kAffine) {
    UNROLLED for (auto& value : values) value = value * first + second;
  } else if (step.kind == Step::Kind::kMultiply) {
    ApplyOperand<V, Width>(step, operand, row, values, [](Floats a, Floats b) { return a * b; });
  } else {
    Floats stored[Count];
    UNROLLED for (int i = 0; i < Count; ++i) stored[i] = values[i];
    ApplyGate<V>(step, stored, Count);
    UNROLLED for (int i = 0; i < Count; ++i) values[i] = stored[i];
  }
}

template <typename V, int Height, int Width = kPanelVectors<V>>
INLINED void FinishValues(typename V::Floats (&values)[Height * Width], const Epilogue& epilogue,
                          const Target& target, size_t row) {
  UNROLLED for (int column = 0; column < Width; ++column) {
    const size_t channel = target.channel + column * V::kLanes;
    const auto scale = Load<typename V::Floats>(epilogue.scale + channel);
    const auto bias = Load<typename V::Floats>(epilogue.bias + channel);
    UNROLLED for (int i = 0; i < Height; ++i) {
      values[i * Width + column] = values[i * Width + column] * scale + bias;
    }
  }
  for (size_t step = 0; step < epilogue.step_count; ++step) {
    ApplyStep<V, Width>(epilogue.steps[step], target.operand, row, values);
  }
  const size_t stride = target.stride, start = row * stride;
  if (epilogue.type == Element::kLevel) {
    return V::template StoreLevels<Height>(values, epilogue.zero_point,
                                           static_cast<uint8_t*>(target.output) + start, stride);
  }
  StoreTile<V, Width>(values, static_cast<float*>(target.output) + start, stride);
}

template <typename V, int Height, int Width = kPanelVectors<V>>
INLINED void FinishSums(typename V::Ints (&sums)[Height * Width], const Epilogue& epilogue,
                        const Target& target, size_t row) {
  const RowGrid* grids = target.grids;
  if (grids) {
    const int32_t* totals = epilogue.weight_sums + target.channel;
    UNROLLED for (int i = 0; i < Height * Width; ++i) {
      sums[i] -= Load<typename V::Ints>(totals + i % Width * V::kLanes) *
                 grids[row + i / Width].zero_point;
    }
  }
  if (epilogue.type == Element::kSum) {
    int32_t* output = static_cast<int32_t*>(target.output) + row * target.stride;
    return StoreTile<V, Width>(sums, output, target.stride);
  }
  typename V::Floats values[Height * Width];
  UNROLLED for (int i = 0; i < Height * Width; ++i) values[i] = ToFloats<V>(sums[i]);
  if (grids) {
    UNROLLED for (int i = 0; i < Height * Width; ++i) values[i] *= grids[row + i / Width].scale;
  }
  FinishValues<V, Height, Width>(values, epilogue, target, row);
}

template <int Value>
struct Constant {
  static constexpr int value = Value;
};

template <int Height, typename Kernel>
INLINED void WithHeight(size_t height, size_t row, Kernel kernel) {
  if (height == Height) return kernel(Constant<Height>(), row);
  if constexpr (Height > 1) WithHeight<Height - 1>(height, row, kernel);
}

// Calls kernel(Constant<height>, first row) for tiles of up to MaxHeight rows.
template <int MaxHeight, typename Kernel>
INLINED void ForEachTile(size_t rows, Kernel kernel) {
  for (size_t row = 0; row < rows;) {
    // The last two tiles share what is left: a very low tile would wait on its weights.
    const size_t left = rows - row;
    const size_t height = left <= MaxHeight      ? left
                          : left < 2 * MaxHeight ? (left + 1) / 2
                                                 : MaxHeight;
    WithHeight<MaxHeight>(height, row, kernel);
    row += height;
  }
}

template <typename V, int Height>
[[gnu::noinline]] void FinishStoredTile(const void* stored, Element type, size_t stride,
                                        const Epilogue& epilogue, const Target& target,
                                        size_t row) {
  constexpr int kWidth = kPanelVectors<V>, kCount = Height * kWidth;
  const auto at = [&](int i) { return row * stride + Offset<V, kWidth>(i, stride); };
  typename V::Floats values[kCount];
  if (type == Element::kSum) {
    typename V::Ints sums[kCount];
    UNROLLED for (int i = 0; i < kCount; ++i) {
      sums[i] = Load<typename V::Ints>(static_cast<const int32_t*>(stored) + at(i));
    }
    if (epilogue.type == Element::kSum) {
      int32_t* output = static_cast<int32_t*>(target.output) + row * target.stride;
      return StoreTile<V, kWidth>(sums, output, target.stride);
    }
    UNROLLED for (int i = 0; i < kCount; ++i) values[i] = ToFloats<V>(sums[i]);
  } else if (type == Element::kFloat) {
    UNROLLED for (int i = 0; i < kCount; ++i) {
      values[i] = Load<typename V::Floats>(static_cast<const float*>(stored) + at(i));
    }
  } else {
    UNROLLED for (int i = 0; i < kCount; ++i) {
      values[i] = V::LoadLevels(static_cast<const uint8_t*>(stored) + at(i));
    }
  }
  FinishValues<V, Height>(values, epilogue, target, row);
}

template <typename V>
void Finish(const void* values, Element type, size_t stride, const Epilogue& epilogue,
            const Target& target) {
  // Nothing waits on weights here, so three heights are enough.
  size_t row = 0;
  for (; row + V::kTileRows <= target.rows; row += V::kTileRows) {
    FinishStoredTile<V, V::kTileRows>(values, type, stride, epilogue, target, row);
  }
  for (; row + 2 <= target.rows; row += 2) {
    FinishStoredTile<V, 2>(values, type, stride, epilogue, target, row);
  }
  if (row < target.rows) FinishStoredTile<V, 1>(values, type, stride, epilogue, target, row);
}

}  // namespace
}  // namespace fusewright
