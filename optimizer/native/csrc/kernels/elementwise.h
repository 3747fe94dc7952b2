#pragma once

#include "kernels/destination.h"

namespace fusewright {

// An epilogue as a pass of its own, over stored values that are laid out like the output.
void RunEpilogue(const VectorKernels& kernels, const void* values, Element type,
                 const Epilogue& epilogue, const Destination& destination,
                 const ParallelFor& parallel_for);

}  // namespace fusewright
