// NumPy's broadcasting, for the rare operand whose shape is not the layer's own.
#pragma once

#include <algorithm>
#include <vector>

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

// The tensor's elements at `shape`: where they lie if none repeats, else copied into `storage`.
template <typename T>
const T* Expand(const Tensor& tensor, const Shape& shape, std::vector<T>& storage) {
  if (ElementCount(tensor.shape) == ElementCount(shape)) return tensor.data<T>();
  storage.resize(ElementCount(shape));
  const Shape own = WithRank(tensor.shape, shape.size());
  const size_t width = shape.back();
  for (size_t start = 0; start < storage.size(); start += width) {
    size_t source = 0, stride = own.back(), rest = start / width;
    for (size_t axis = shape.size() - 1; axis-- > 0; rest /= shape[axis], stride *= own[axis]) {
      source += rest % shape[axis] % own[axis] * stride;
    }
    if (own.back() == 1) {
      std::fill_n(&storage[start], width, tensor.data<T>()[source]);
    } else {
      std::copy_n(tensor.data<T>() + source, width, &storage[start]);
    }
  }
  return storage.data();
}

}  // namespace fusewright
