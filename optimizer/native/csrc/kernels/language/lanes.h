// Work across the lanes of vectors, all from one pair of shuffles.
#pragma once

#include "kernels/row_kernels.h"
#include "kernels/shuffles.h"

namespace fusewright {
namespace {

// Lane i of the result combines all lanes of vectors[i]. It overwrites them.
template <typename V, typename Combine>
INLINED typename V::Floats FoldEach(typename V::Floats (&vectors)[V::kLanes], Combine combine) {
  UNROLLED for (int count = V::kLanes / 2; count > 0; count /= 2) {
    UNROLLED for (int i = 0; i < count; ++i) {
      const auto a = vectors[2 * i], b = vectors[2 * i + 1];
      vectors[i] = combine(EveryOther<V, 0>(a, b), EveryOther<V, 1>(a, b));
    }
  }
  return vectors[0];
}

template <typename V>
INLINED typename V::Floats SumEach(typename V::Floats (&vectors)[V::kLanes]) {
  return FoldEach<V>(vectors, [](auto a, auto b) INLINED_LAMBDA { return a + b; });
}

template <typename V>
INLINED void TransposeSquare(const float* from, size_t from_stride, float* to, size_t to_stride) {
  typename V::Floats rows[V::kLanes];
  UNROLLED for (int i = 0; i < V::kLanes; ++i) {
    rows[i] = Load<typename V::Floats>(from + i * from_stride);
  }
  Transpose<V>(rows);
  UNROLLED for (int i = 0; i < V::kLanes; ++i) Store(rows[i], to + i * to_stride);
}

// Of a dense matrix.
template <typename V>
void TransposeMatrix(const float* from, size_t rows, size_t columns, float* to) {
  if (rows % V::kLanes || columns % V::kLanes) {
    for (size_t row = 0; row < rows; ++row) {
      for (size_t i = 0; i < columns; ++i) to[i * rows + row] = from[row * columns + i];
    }
    return;
  }
  for (size_t row = 0; row < rows; row += V::kLanes) {
    for (size_t i = 0; i < columns; i += V::kLanes) {
      TransposeSquare<V>(from + row * columns + i, columns, to + i * rows + row, rows);
    }
  }
}

template <typename V>
INLINED typename V::Floats Magnitude(typename V::Floats value) {
  return typename V::Floats(typename V::Words(value) & 0x7fffffff);
}

}  // namespace
}  // namespace fusewright
