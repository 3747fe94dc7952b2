// NumPy's broadcasting, for the rare operand whose shape is not the layer's own.
#pragma once

#include <algorithm>

#include "kernels/destination.h"
#include "runtime/node.h"

namespace fusewright {

inline Shape WithRank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

inline Shape BroadcastShape(const Shape& first, const Shape& second) {
  const size_t rank = std::max(first.size(), second.size());
  Shape result = WithRank(first, rank);
  const Shape other = WithRank(second, rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (result[axis] == 1) result[axis] = other[axis];
    if (other[axis] == 1 || other[axis] == result[axis]) continue;
    throw std::invalid_argument("cannot broadcast " + Describe(first) + " with " +
                                Describe(second));
  }
  return result;
}

// The tensor's elements at `shape`: where they lie if none repeats, else copied into `scratch`.
inline const void* Expand(const Tensor& tensor, size_t element_size, const Shape& shape,
                          Scratch& scratch) {
  if (ElementCount(tensor.shape) == ElementCount(shape)) return tensor.bytes;
  const size_t bytes = ElementCount(shape) * element_size;
  uint8_t* storage = scratch.Take<uint8_t>(bytes);
  const Shape own = WithRank(tensor.shape, shape.size());
  const size_t row_size = shape.back() * element_size, own_size = own.back() * element_size;
  for (size_t start = 0; start < bytes; start += row_size) {
    size_t source = 0, stride = own_size, rest = start / row_size;
    for (size_t axis = shape.size() - 1; axis-- > 0; rest /= shape[axis], stride *= own[axis]) {
      source += rest % shape[axis] % own[axis] * stride;
    }
    CopyRows(&storage[start], own_size, tensor.data<uint8_t>() + source, 0, row_size / own_size,
             own_size);
  }
  return storage;
}

}  // namespace fusewright
