// A Conv in which each channel is a group of its own.
//
// One panel of channels at a time, each line of the input is padded and widened to floats once,
// into a ring that stays in cache. Floats hold the integer sums exactly, so one kernel serves both
// types. Floats need no widening, and some long lines of them are read where they lie.
#pragma once

#include "kernels/algorithm.h"

namespace fusewright {

class Depthwise final : public Algorithm {
 public:
  // Of weights whose groups have one input channel.
  static bool Suits(const Weights& weights);

  Depthwise(const InstructionSet& set, const Weights& weights);

  void Run(const Patches& patches, const Epilogue& epilogue, const Destination& destination,
           const ParallelFor& parallel_for) const override;

 private:
  class Ring;

  void RunThroughRing(const Patches& patches, size_t image, Range lines, Range bands,
                      const Epilogue& epilogue, const Destination& destination) const;
  void RunInPlace(const Patches& patches, size_t image, Range lines, Range bands,
                  const Epilogue& epilogue, const Destination& destination) const;
  const float* WeightsOf(const Span& span) const;

  const VectorKernels& kernels_;
  Element input_type_;
  std::vector<Band> bands_;
  Packed packed_;  // For each span, a panel of floats for each tap.
};

}  // namespace fusewright
