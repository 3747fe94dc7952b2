// The direct algorithm behind Conv and MatMul: patches times packed weights, block by block.
#pragma once

#include "kernels/algorithm.h"

namespace fusewright {

class Product final : public Algorithm {
 public:
  Product(const InstructionSet& set, const Weights& weights);

  void Run(const Patches& patches, const Epilogue& epilogue, const Destination& destination,
           const ParallelFor& parallel_for) const override;

 private:
  const VectorKernels& kernels_;
  Multiply* multiply_;
  std::vector<Band> bands_;
  Aligned<int32_t> weight_sums_;  // By channel.
  Aligned<int32_t> initial_;      // By channel: the sums that cancel the input's zero point.
  Packed packed_;
};

}  // namespace fusewright
