// Pooling and upsampling, on channels-last images.
#pragma once

#include "kernels/parallel.h"
#include "kernels/patches.h"

namespace fusewright {

// The sum of this many levels still fits in an int32.
inline constexpr size_t kMaxAverageArea = 1 << 23;
// And the sum of this many in a uint16.
inline constexpr int64_t kMaxAverageHeight = 257;

struct Pooling {
  const uint8_t* images;
  size_t batch;
  Axis y, x;
  size_t channels;
  uint8_t* output;
};

// From a sum of levels to the level of their mean.
struct Mean {
  float scale;
  uint8_t input_zero_point, output_zero_point;
};

void PoolMax(const VectorKernels& kernels, const Pooling& pooling, const ParallelFor& parallel_for);

void PoolAverage(const VectorKernels& kernels, const Pooling& pooling, Mean mean,
                 bool counts_padding, const ParallelFor& parallel_for);

void PoolGlobalAverage(const uint8_t* images, size_t batch, int64_t pixels, size_t channels,
                       Mean mean, uint8_t* output, const ParallelFor& parallel_for);

void PoolGlobalAverage(const float* images, size_t batch, int64_t pixels, size_t channels,
                       float* output, const ParallelFor& parallel_for);

// Nearest-neighbour upsampling by whole factors, of `lines` lines of `width` pixels of any type.
void RepeatPixels(const uint8_t* images, size_t lines, size_t width, size_t pixel_bytes,
                  size_t down, size_t across, uint8_t* output, const ParallelFor& parallel_for);

}  // namespace fusewright
