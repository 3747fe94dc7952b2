// One head of attention, in float or in int16. It takes a block of queries at a time, whose scores
// never leave the cache.
#pragma once

#include "kernels/dispatch.h"
#include "kernels/schedule.h"

namespace fusewright {

struct Head {
  FloatRows queries, keys, values;
  FloatRows mask;  // Its data may be null.
  float scale;
  float* output;
  size_t output_stride;
};

void AttendInFloats(const VectorKernels& kernels, const Head& head);

// Returns false, with nothing written, where int16 would be too coarse for these numbers.
bool AttendInPairs(const InstructionSet& set, const Head& head);

}  // namespace fusewright
