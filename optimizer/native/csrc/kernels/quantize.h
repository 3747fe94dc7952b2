#pragma once

#include "kernels/microkernel.h"
#include "kernels/parallel.h"

namespace fusewright {

// From floats [batch, channels, pixels] to levels [batch, pixels, channels].
void QuantizeImages(const VectorKernels& kernels, const float* images, size_t batch,
                    size_t channels, size_t pixels, float scale, uint8_t zero_point,
                    uint8_t* output, const ParallelFor& parallel_for);

// Quantizes each row of (values - shift) * factor over its own range.
void QuantizeRows(const VectorKernels& kernels, const float* values, size_t rows, size_t depth,
                  const float* shift, const float* factor, uint8_t* levels, RowGrid* grids,
                  const ParallelFor& parallel_for);

}  // namespace fusewright
