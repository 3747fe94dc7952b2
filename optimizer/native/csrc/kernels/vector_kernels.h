// Compiles all the shared microkernels for one kind of vector.
#pragma once

#include "kernels/depthwise_tiles.h"
#include "kernels/quad_tiles.h"
#include "kernels/row_kernels.h"
#include "kernels/winograd_tiles.h"

namespace fusewright {
namespace {

template <typename V>
constexpr VectorKernels VectorKernelsFor() {
  return {MultiplyFloats<V>,  Finish<V>,       TransformInput<V>, TransformOutput<V>,
          WidenPanel<V>,      ConvolveLine<V>, AverageColumns<V>, Quantize<V>,
          InterleaveThree<V>, QuantizeRow<V>,  NormalizeRow<V>,   SoftmaxRow<V>};
}

}  // namespace
}  // namespace fusewright
