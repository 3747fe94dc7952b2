// What Conv and MatMul share: running an algorithm into a node's epilogue.
#pragma once

#include <memory>

#include "kernels/algorithm.h"
#include "ops/epilogue.h"

namespace fusewright {

// Throws unless the sums of these weights fit in an int32.
void RequireSafeDepth(const Weights& weights);
void RequireChannels(const Shape& input, int64_t channels);

// As the node's `algorithm` asks, if the weights allow it.
std::unique_ptr<Algorithm> DirectOrRounded(const Node& node, const InstructionSet& set,
                                           const Weights& weights);

class Layer {
 public:
  Layer(const InstructionSet& set, NodeEpilogue epilogue, std::unique_ptr<Algorithm> algorithm)
      : set_(set), epilogue_(std::move(epilogue)), algorithm_(std::move(algorithm)) {}

  // `shape` is that of the sums: the patches' axes, and then the channels.
  void Run(const Call& call, const Patches& patches, const Shape& shape,
           const RowGrid* grids = nullptr) const;

 private:
  const InstructionSet& set_;
  NodeEpilogue epilogue_;
  std::unique_ptr<Algorithm> algorithm_;
};

}  // namespace fusewright
