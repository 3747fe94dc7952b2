// Blockwise products of one input: its norm, the matrices in any mix of widths, and the epilogue.
#pragma once

#include <optional>

#include "kernels/language/block_matrix.h"
#include "kernels/parallel.h"

namespace fusewright {

inline constexpr size_t kMaxMatrices = 3;

struct BlockRecipe {
  struct Gate {
    float linear, cubic;
  };

  size_t depth;
  // Their results lie side by side. With a gate there are two of one size, and the first gates the
  // second.
  std::vector<BlockWeights> matrices;
  const float* bias;  // For the channels of all matrices, or null.
  Norm norm;
  std::optional<Gate> gate;
};

class BlockLayer {
 public:
  BlockLayer(const LanguageKernels& kernels, const BlockRecipe& recipe);

  size_t depth() const { return depth_; }
  size_t channels() const { return channels_; }
  // The residual is shaped like the output, or null.
  void Run(const float* input, size_t rows, const float* residual, float* output,
           const ParallelFor& parallel_for) const;

 private:
  struct Part {
    BlockMatrix matrix;
    std::vector<float> bias;
    size_t first_channel;  // In the output.
    size_t quantized_as;   // The first part that takes its input in the same form.
  };
  class Pass;

  const LanguageKernels& kernels_;
  size_t depth_, channels_ = 0;
  std::vector<Part> parts_;
  std::vector<float> gain_;
  float epsilon_;
  std::optional<BlockRecipe::Gate> gate_;
};

}  // namespace fusewright
