#pragma once

#include <cstdint>

#include "kernels/parallel.h"

namespace fusewright {

// From floats [batch, channels, pixels] to levels [batch, pixels, channels].
void QuantizeImages(const float* images, size_t batch, size_t channels, size_t pixels, float scale,
                    uint8_t zero_point, uint8_t* output, const ParallelFor& parallel_for);

}  // namespace fusewright
