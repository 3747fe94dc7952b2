// Winograd's F(4x4, 3x3), exact in integers, with a quarter of the direct algorithm's multiplies.
//
//   576 * sums = A' [ (G weights G') . (B' inputs B) ] A        . sums over the input channels
//
// G is scaled to whole numbers, so both factors fit in int16. The rest may overflow, and is done
// modulo 2^32. Dividing by 576 = 9 * 2^6 then leaves the true sums modulo 2^26, which is all of
// them where the weights keep them within +-2^25.
#pragma once

#include "kernels/algorithm.h"

namespace fusewright {

class Winograd final : public Algorithm {
 public:
  // Of a 3x3 window with a stride and a dilation of 1: whether its sums would be exact.
  static bool Suits(const Weights& weights);

  Winograd(const InstructionSet& set, const Weights& weights);

  void Run(const Patches& patches, const Epilogue& epilogue, const Destination& destination,
           const ParallelFor& parallel_for) const override;

 private:
  const InstructionSet& set_;
  size_t inputs_;
  std::vector<Band> bands_;
  Packed packed_;  // For each span, its panels for each position.
};

}  // namespace fusewright
