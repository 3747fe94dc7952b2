// QuantizeToChannelsLast: QuantizeLinear and the change of layout, in one trip through memory.
#include <algorithm>

#include "kernels/rounding.h"
#include "ops/ops.h"
#include "ops/window.h"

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

class QuantizeToChannelsLast final : public Kernel {
 public:
  explicit QuantizeToChannelsLast(const Node& node)
      : scale_(node.PositiveFloat("scale")), zero_point_(node.ZeroPoint("output_zero_point")) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    const Shape& shape = input.shape;
    RequireImages(shape);
    auto* output = static_cast<uint8_t*>(call.Output({shape[0], shape[2], shape[3], shape[1]}));
    const size_t channels = shape[1], pixels = shape[2] * shape[3];
    const size_t strips = DivideUp(pixels, kStrip);
    call.ParallelFor(shape[0] * strips, [&](size_t task) {
      const size_t image = task / strips * channels * pixels, first = task % strips * kStrip;
      for (size_t channel = 0; channel < channels; ++channel) {
        QuantizeStrip(input.data<float>() + image + channel * pixels + first,
                      std::min(kStrip, pixels - first), scale_, zero_point_,
                      output + image + first * channels + channel, channels);
      }
    });
  }

 private:
  float scale_;
  uint8_t zero_point_;
};

}  // namespace

std::unique_ptr<Kernel> MakeQuantizeToChannelsLast(const Node& node) {
  return std::make_unique<QuantizeToChannelsLast>(node);
}

}  // namespace fusewright
