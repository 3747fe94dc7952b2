// What Conv and MatMul share: a node's epilogue, and running a product into it.
#pragma once

#include <vector>

#include "kernels/product.h"
#include "runtime/node.h"

namespace fusewright {

class NodeEpilogue {
 public:
  // The scale is input `scale_input`; the bias and the operand follow it.
  NodeEpilogue(const Node& node, size_t scale_input, size_t channels);

  Epilogue View() const;
  // The same epilogue, for a single channel that broadcasting has repeated.
  NodeEpilogue Repeated(size_t channels) const;

  bool has_operand() const { return has_operand_; }
  size_t operand_input() const { return operand_input_; }

 private:
  std::vector<float> scale_, bias_;
  std::vector<Step> steps_;
  OutputType type_;
  uint8_t zero_point_ = 0;
  bool has_operand_ = false;
  size_t operand_input_;
};

// Runs the epilogue over stored int32 sums or floats, broadcasting them with its operand.
void FinishStored(const Call& call, const InstructionSet& set, const Tensor& values,
                  const NodeEpilogue& epilogue);

class Layer {
 public:
  Layer(const Node& node, size_t channels, size_t depth, size_t groups,
        const Product::ReadChannel& read);

  // `shape` is that of the sums: the patches' axes, and then the channels.
  void Run(const Call& call, const Patches& patches, const Shape& shape) const;

  uint8_t input_zero_point() const { return input_zero_point_; }

 private:
  const InstructionSet& set_;
  uint8_t input_zero_point_;
  NodeEpilogue epilogue_;
  Product product_;
};

}  // namespace fusewright
