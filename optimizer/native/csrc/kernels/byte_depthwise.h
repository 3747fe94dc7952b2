// A depthwise Conv on a CPU that multiplies four bytes at once.
//
// For each line of the output, the input lines under the window are stacked four at a time, so that
// a quad holds four taps of one channel. A 3x3 window then takes three instructions and not nine.
#pragma once

#include "kernels/algorithm.h"

namespace fusewright {

class ByteDepthwise final : public Algorithm {
 public:
  // Of weights whose groups have one input channel.
  static bool Suits(const InstructionSet& set, const Weights& weights);

  // `height` is the window's.
  ByteDepthwise(const InstructionSet& set, const Weights& weights, size_t height);

  void Run(const Patches& patches, const Epilogue& epilogue, const Destination& destination,
           const ParallelFor& parallel_for) const override;

 private:
  struct Strip;

  void Stack(const Patches& patches, size_t line, const Strip& strip, uint32_t* stacks) const;

  const ByteKernels& kernels_;
  size_t stack_count_, width_;  // A window has a tap for each stack and column.
  std::vector<Band> bands_;
  Aligned<int32_t> initial_;  // By channel: the sums that cancel the input's zero point.
  Packed packed_;             // For each span and tap, a quad for each channel.
};

}  // namespace fusewright
