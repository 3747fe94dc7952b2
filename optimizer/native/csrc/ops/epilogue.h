// A node's epilogue: read from its attributes, and bound to one run's operand and output.
#pragma once

#include <vector>

#include "kernels/destination.h"
#include "runtime/registry.h"

namespace fusewright {

Element ElementOf(ort::Type type);

// A constant with one finite value for each channel, and then room for a whole panel.
Aligned<float> ReadByChannel(const Node& node, size_t input, const char* role, size_t channels);

// The signature of an op that ends in an epilogue: `inputs`, then the scale, the bias and the
// optional second tensor of a step.
Op WithEpilogue(const char* name, MakeKernel make, std::vector<ort::Type> inputs, ort::Type output);

class NodeEpilogue {
 public:
  // The scale and the bias are the node's last two constants, and the operand follows them.
  NodeEpilogue(const Node& node, size_t scale_input, size_t channels);

  Epilogue View() const;
  // The same epilogue, for a single channel that broadcasting has repeated.
  NodeEpilogue Repeated(size_t channels) const;

  // That of the values, broadcast with the operand's.
  Shape OutputShape(const Call& call, const Shape& values) const;
  Destination Bind(const Call& call, void* output, const Shape& shape) const;
  // Runs over stored values, as a pass of its own.
  void RunOn(const Call& call, const VectorKernels& kernels, const Tensor& values,
             void* output) const;

 private:
  Aligned<float> scale_, bias_;
  std::vector<Step> steps_;
  Element type_;
  uint8_t zero_point_ = 0;
  bool has_operand_ = false;
  size_t operand_input_;
};

}  // namespace fusewright
