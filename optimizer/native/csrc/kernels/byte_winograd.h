// Winograd's F(2x2, 3x3) in bytes, with 4/9 of the direct algorithm's multiplies at the same rate.
//
//   4 * sums = A' [ (G weights G') . (B' inputs B) ] A          . sums over the input channels
//
// Both factors outgrow a byte, so they are rounded again: the weights with a step for each position
// and output channel, the inputs with one for each position and tile. The result is therefore only
// close to the true sums. It is in float, and has the same bits on every instruction set.
#pragma once

#include "kernels/algorithm.h"

namespace fusewright {

class ByteWinograd final : public Algorithm {
 public:
  // Of a 3x3 window with a stride and a dilation of 1.
  static bool Suits(const Weights& weights);

  ByteWinograd(const InstructionSet& set, const Weights& weights);

  void Run(const Patches& patches, const Epilogue& epilogue, const Destination& destination,
           const ParallelFor& parallel_for) const override;

 private:
  // Where one span's panels for one position start, in each of the lists below.
  struct Part {
    size_t packed, channels;
  };

  const InstructionSet& set_;
  size_t inputs_;
  std::vector<Band> bands_;  // A span's `packed` is its first part.
  std::vector<Part> parts_;
  Aligned<int32_t> initial_;  // The sums that cancel the inputs' offset.
  Aligned<float> steps_;
  Packed packed_;
};

}  // namespace fusewright
