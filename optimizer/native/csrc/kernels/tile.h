// The epilogue of a tile of sums, and the walk over tiles.
// A tile is Height rows of Width vectors, row by row in one array.
#pragma once

#include "kernels/vectors.h"

namespace fusewright {
namespace {

// Calls visit(i, address) for each vector of a tile whose rows lie `stride` elements apart.
template <typename V, int Width, int Count, typename Stored, typename Visit>
INLINED void ForEachVector(Stored* first, size_t stride, Visit visit) {
  UNROLLED for (int i = 0; i < Count; ++i) {
    if (i > 0 && i % Width == 0) first = Opaque(first + stride);
    visit(i, first + i % Width * V::kLanes);
  }
}

template <typename V, int Width, typename Vector, int Count, typename Stored>
INLINED void StoreTile(const Vector (&tile)[Count], Stored* output, size_t stride) {
  ForEachVector<V, Width, Count>(output, stride, [&](int i, Stored* to) { Store(tile[i], to); });
}

template <int Height, int Channels>
INLINED void PrefetchRows(const void* data, Element type, size_t stride, size_t row) {
  const auto fetch = [=](auto size) INLINED_LAMBDA {
    const char* first = static_cast<const char*>(data) + row * stride * size.value;
    UNROLLED for (int i = 0; i < Height; ++i) {
      if (i > 0) first = Opaque(first + stride * size.value);
      UNROLLED for (int at = 0; at < Channels * size.value; at += 64) Prefetch(first, at);
    }
  };
  type == Element::kLevel ? fetch(Constant<1>()) : fetch(Constant<kQuad>());
}

// What the epilogue will touch. A tile's rows lie too far apart for the CPU to foresee them.
template <int Height, int Channels>
INLINED void PrefetchTile(const Epilogue& epilogue, const Target& target, size_t row) {
  if (epilogue.type == Element::kSum) return;  // Those are in scratch memory.
  PrefetchRows<Height, Channels>(target.output, epilogue.type, target.stride, row);
  if (const Operand& operand = target.operand; operand.data) {
    PrefetchRows<Height, Channels>(operand.data, operand.type, operand.stride, row);
  }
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
[[gnu::noinline]] void ApplyGate(const Step& given, typename V::Floats* values, int count) {
  const Step step = given;  // A copy, which the stores cannot alias.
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
    ForEachVector<V, Width, Count>(levels, stride, [&](int i, const uint8_t* from) {
      values[i] = combine(values[i], (V::LoadLevels(from) - zero_point) * scale);
    });
  } else {
    const float* floats = static_cast<const float*>(operand.data) + row * stride;
    ForEachVector<V, Width, Count>(floats, stride, [&](int i, const float* from) {
      values[i] = combine(values[i], (Load<typename V::Floats>(from) - zero_point) * scale);
    });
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

// By reference: a copy would be read back at once, in wider pieces than it was written, and so
// would wait for every store that is under way.
template <int Value, typename Kernel, typename... Arguments>
[[gnu::noinline]] void CallWith(const Kernel& kernel, Arguments... arguments) {
  kernel(Constant<Value>(), arguments...);
}

// Calls kernel(Constant<value>, arguments...), for a value from 1 to Most.
template <int Most, typename Kernel, typename... Arguments>
INLINED void WithConstant(size_t value, const Kernel& kernel, Arguments... arguments) {
  if constexpr (Most > 1) {
    if (value < Most) return WithConstant<Most - 1>(value, kernel, arguments...);
  }
  CallWith<Most>(kernel, arguments...);
}

// Calls kernel(Constant<height>, first row) for tiles of up to MaxHeight rows. They are as even as
// can be, since a very low one would wait on its weights. Whole tiles are inlined into one loop,
// since a shallow layer's tile takes little longer than a call.
template <int MaxHeight, typename Kernel>
INLINED void ForEachTile(size_t rows, const Kernel& kernel) {
  // Each height is compiled, so what the tallest tiles leave goes to some of half their height.
  constexpr int kLower = MaxHeight > 8 ? MaxHeight / 2 : MaxHeight - 1;
  const size_t tiles = (rows + MaxHeight - 1) / MaxHeight, missing = tiles * MaxHeight - rows;
  size_t row = 0, lower = missing < tiles ? missing : tiles, whole = tiles - lower;
  if constexpr (kLower < MaxHeight - 1) {
    whole = rows / MaxHeight;
    lower = (rows % MaxHeight + kLower - 1) / kLower;
  }
  for (; row != whole * MaxHeight; row += MaxHeight) kernel(Constant<MaxHeight>(), row);
  if constexpr (MaxHeight > 1) {
    for (; lower > 0; --lower) {
      const uint32_t height = static_cast<uint32_t>(rows - row) / static_cast<uint32_t>(lower);
      WithConstant<kLower>(height, kernel, row);
      row += height;
    }
  }
}

// Rows of sums that fill the registers, and leave some for weights.
template <typename V, int Panels>
constexpr int kTileHeight = Panels == 1 ? V::kTileRows : V::kTileRows / 2;

// Calls kernel(Constant<height>, Constant<width in vectors>, first row) for each tile of a target.
template <typename V, typename Kernel>
INLINED void ForEachTileOf(const Target& target, const Kernel& kernel) {
  WithConstant<V::kPanelsAtOnce>(target.panels, [&](auto panels) INLINED_LAMBDA {
    using Width = Constant<panels.value * kPanelVectors<V>>;
    ForEachTile<kTileHeight<V, panels.value>>(
        target.rows, [&](auto height, size_t row) INLINED_LAMBDA { kernel(height, Width(), row); });
  });
}

template <typename V, int Height, int Width>
INLINED void FinishStoredTile(const void* stored, Element type, size_t stride,
                              const Epilogue& epilogue, const Target& target, size_t row) {
  using Floats = typename V::Floats;
  constexpr int kCount = Height * Width;
  Floats values[kCount];
  if (type == Element::kSum) {
    typename V::Ints sums[kCount];
    ForEachVector<V, Width, kCount>(
        static_cast<const int32_t*>(stored) + row * stride, stride,
        [&](int i, const int32_t* from) { sums[i] = Load<typename V::Ints>(from); });
    if (epilogue.type == Element::kSum) {
      int32_t* output = static_cast<int32_t*>(target.output) + row * target.stride;
      return StoreTile<V, Width>(sums, output, target.stride);
    }
    UNROLLED for (int i = 0; i < kCount; ++i) values[i] = ToFloats<V>(sums[i]);
  } else if (type == Element::kFloat) {
    ForEachVector<V, Width, kCount>(
        static_cast<const float*>(stored) + row * stride, stride,
        [&](int i, const float* from) { values[i] = Load<Floats>(from); });
  } else {
    ForEachVector<V, Width, kCount>(
        static_cast<const uint8_t*>(stored) + row * stride, stride,
        [&](int i, const uint8_t* from) { values[i] = V::LoadLevels(from); });
  }
  FinishValues<V, Height, Width>(values, epilogue, target, row);
}

template <typename V>
void Finish(const void* values, Element type, size_t stride, const Epilogue& epilogue,
            const Target& target) {
  ForEachTileOf<V>(target, [&](auto height, auto width, size_t row) INLINED_LAMBDA {
    FinishStoredTile<V, height.value, width.value>(values, type, stride, epilogue, target, row);
  });
}

}  // namespace
}  // namespace fusewright
