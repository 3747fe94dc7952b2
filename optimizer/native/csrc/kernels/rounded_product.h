// A float layer with its factors rounded to int16, whose products are twice as fast as float's.
//
// The input is rounded a piece at a time, each over its own range, so a quiet stretch of a sound is
// as fine as a loud one. Both factors get fewer than 16 bits, so that no sum can overflow.
#pragma once

#include "kernels/product.h"

namespace fusewright {

class RoundedProduct final : public Algorithm {
 public:
  static bool Suits(const Weights& weights);

  RoundedProduct(const InstructionSet& set, const Weights& weights);

  void Run(const Patches& patches, const Epilogue& epilogue, const Destination& destination,
           const ParallelFor& parallel_for) const override;

 private:
  Weights Rounded(const Weights& weights);
  void RunPiece(const Patches& patches, size_t image, Range lines, Range columns,
                const Epilogue& epilogue, const Destination& destination,
                const ParallelFor& parallel_for) const;

  const VectorKernels& kernels_;
  float input_levels_;        // On each side of 0.
  std::vector<float> steps_;  // By channel: what 1 is worth in its weights.
  Product product_;
};

}  // namespace fusewright
