// One Conv or MatMul: its data, its naive sums, and the check of an algorithm against them.
#pragma once

#include "harness.h"
#include "kernels/algorithm.h"

namespace fusewright::check {

// A set that lacks kByteDepthwise runs kDepthwise in its place.
enum class Method { kProduct, kWinograd, kDepthwise, kByteDepthwise, kRounded, kByteWinograd };

// An axis with as many outputs as fit.
Axis Slide(int64_t input, int64_t kernel, int64_t stride = 1, int64_t dilation = 1,
           int64_t pad_before = 0, int64_t pad_after = 0);
// One with at least one output, and at times windows that cover only padding.
Axis AnyAxis(int largest_input, int largest_kernel);

struct Layer {
  size_t batch;
  Axis y, x;
  size_t inputs, outputs;  // Channels, of each group.
  size_t groups = 1;
  bool are_floats = false;
  bool has_grids = false;
  uint8_t zero_point = 0;
  // Floats are these divided by 128, the input less 128 first. Left empty, they are drawn.
  std::vector<int8_t> weights = {};  // [channel][tap][input]
  std::vector<uint8_t> input = {};
  double leniency = 1;  // By so much more, the output may miss the true one.

  size_t Rows() const { return batch * y.output * x.output; }
  size_t Channels() const { return outputs * groups; }
  size_t Depth() const { return y.kernel * x.kernel * inputs; }
  size_t InputCount() const { return batch * y.input * x.input * inputs * groups; }
  Weights ToWeights() const;
};

// Checks the layer's sums, and then its output through an epilogue.
void CheckLayer(const Sets& sets, Method method, Layer layer);

}  // namespace fusewright::check
