#include "kernels/quantize.h"

#include <algorithm>

#include "kernels/buffer.h"
#include "kernels/rounding.h"

namespace fusewright {
namespace {

// Pixels at a time: few enough that their output stays in cache while each channel is written.
constexpr size_t kStrip = 512;

void QuantizeStrip(const float* input, size_t count, float scale, uint8_t zero_point,
                   uint8_t* output, size_t stride) {
  // Two loops, so that the arithmetic is vectorized although the stores are scattered.
  uint8_t levels[kStrip];
  for (size_t i = 0; i < count; ++i) levels[i] = RoundToUint8(input[i] / scale, zero_point);
#pragma GCC unroll 8
  for (size_t i = 0; i < count; ++i) output[i * stride] = levels[i];
}

}  // namespace

void QuantizeImages(const float* images, size_t batch, size_t channels, size_t pixels, float scale,
                    uint8_t zero_point, uint8_t* output, const ParallelFor& parallel_for) {
  const size_t strips = DivideUp(pixels, kStrip);
  parallel_for(batch * strips, [&](size_t task) {
    const size_t image = task / strips * channels * pixels, first = task % strips * kStrip;
    for (size_t channel = 0; channel < channels; ++channel) {
      QuantizeStrip(images + image + channel * pixels + first, std::min(kStrip, pixels - first),
                    scale, zero_point, output + image + first * channels + channel, channels);
    }
  });
}

}  // namespace fusewright
