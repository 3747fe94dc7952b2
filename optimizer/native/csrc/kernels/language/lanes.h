// Work across the lanes of vectors, all from one pair of shuffles.
#pragma once

#include "kernels/row_kernels.h"
#include "kernels/shuffles.h"

namespace fusewright {
namespace {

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
