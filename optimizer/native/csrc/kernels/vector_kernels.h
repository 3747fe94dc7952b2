// Compiles all the shared microkernels for one kind of vector.
#pragma once

#include "kernels/attention_rows.h"
#include "kernels/byte_winograd_tiles.h"
#include "kernels/copy.h"
#include "kernels/depthwise_tiles.h"
#include "kernels/pooling_rows.h"
#include "kernels/quad_tiles.h"
#include "kernels/row_kernels.h"
#include "kernels/winograd_tiles.h"

namespace fusewright {
namespace {

template <typename V>
constexpr VectorKernels VectorKernelsFor() {
  return {V::kPanelsAtOnce,   CopyRows<sizeof(typename V::Floats)>,
          MultiplyFloats<V>,  Finish<V>,
          TransformInput<V>,  TransformOutput<V>,
          SpreadBytes<V>,     CollectFloats<V>,
          WidenPanel<V>,      ConvolveLine<V>,
          FoldLargest<V>,     FoldSums<V>,
          FoldMeans<V>,       Quantize<V>,
          InterleaveThree<V>, QuantizeEachRow<V>,
          RoundToShorts<V>,   NormalizeRow<V>,
          Squash<V>,          AttentionKernelsFor<V>()};
}

}  // namespace
}  // namespace fusewright
