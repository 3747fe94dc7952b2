#include "kernels/quantize.h"

#include "kernels/schedule.h"
#include "kernels/scratch.h"

namespace fusewright {
namespace {

// Pixels at a time: few enough that their output stays in cache while each channel is written.
constexpr size_t kStrip = 512;
constexpr size_t kColours = 3;

}  // namespace

void QuantizeImages(const VectorKernels& kernels, const float* images, size_t batch,
                    size_t channels, size_t pixels, float scale, uint8_t zero_point,
                    uint8_t* output, const ParallelFor& parallel_for) {
  const size_t strips = DivideUp(pixels, kStrip);
  ForEachRow(batch * strips, kStrip * channels, parallel_for, [&](size_t strip) {
    const size_t image = strip / strips * channels * pixels, first = strip % strips * kStrip;
    const size_t count = std::min(kStrip, pixels - first), stride = channels;
    const float* from = images + image + first;
    uint8_t* to = output + image + first * channels;
    uint8_t levels[kColours * kStrip];
    if (channels == kColours) {
      for (size_t colour = 0; colour < kColours; ++colour) {
        kernels.quantize(from + colour * pixels, count, scale, zero_point,
                         levels + colour * kStrip);
      }
      return kernels.interleave_three(levels, kStrip, count, to);
    }
    for (size_t channel = 0; channel < stride; ++channel) {
      kernels.quantize(from + channel * pixels, count, scale, zero_point, levels);
#pragma GCC unroll 8
      for (size_t i = 0; i < count; ++i) to[i * stride + channel] = levels[i];
    }
  });
}

void QuantizeRows(const VectorKernels& kernels, const float* values, size_t rows, size_t depth,
                  const float* shift, const float* factor, uint8_t* levels, RowGrid* grids,
                  const ParallelFor& parallel_for) {
  ForEachShare(rows, rows * depth * kElementCost, parallel_for, [&](Range share) {
    Scratch scratch;
    const size_t first = share.first * depth;
    kernels.quantize_rows({values + first, depth, share.count, depth}, shift, factor,
                          scratch.Take<float>(2 * depth), levels + first, grids + share.first);
  });
}

}  // namespace fusewright
