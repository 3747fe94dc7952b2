// Pooling on channels-last images. Memory limits it, so the compiler's own vectors are enough.
#include <algorithm>
#include <cstring>

#include "kernels/rounding.h"
#include "ops/ops.h"
#include "ops/window.h"

namespace fusewright {
namespace {

void KeepLarger(uint8_t* __restrict largest, const uint8_t* __restrict values, size_t count) {
  for (size_t i = 0; i < count; ++i) largest[i] = std::max(largest[i], values[i]);
}

// Pools down the window's lines first, where the vectors are as long as a line, and then across.
void PoolLine(const uint8_t* image, Axis y, Axis x, size_t channels, int64_t line,
              uint8_t* output) {
  std::vector<uint8_t> columns(x.input * channels);
  for (int64_t i = 0; i < y.kernel; ++i) {
    const int64_t source = y.Start(line) + i * y.dilation;
    if (y.Contains(source))
      KeepLarger(columns.data(), image + source * columns.size(), columns.size());
  }
  std::memset(output, 0, x.output * channels);
  for (int64_t column = 0; column < x.output; ++column, output += channels) {
    for (int64_t j = 0; j < x.kernel; ++j) {
      const int64_t source = x.Start(column) + j * x.dilation;
      if (x.Contains(source)) KeepLarger(output, columns.data() + source * channels, channels);
    }
  }
}

class MaxPool final : public Kernel {
 public:
  explicit MaxPool(const Node& node)
      : window_(node, node.Ints("kernel_shape", 2, 1, kMaxWindowAttribute),
                node.Int("ceil_mode", 0, 1) != 0) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    const Axis y = window_.Along(0, input.shape), x = window_.Along(1, input.shape);
    const int64_t batch = input.shape[0], channels = input.shape[3];
    const Shape shape{batch, y.output, x.output, channels};
    auto* output = static_cast<uint8_t*>(call.Output(shape));
    if (ElementCount(shape) == 0) return;
    call.ParallelFor(batch * y.output, [&](size_t line) {
      const uint8_t* image = input.data<uint8_t>() + line / y.output * y.input * x.input * channels;
      PoolLine(image, y, x, channels, line % y.output, output + line * x.output * channels);
    });
  }

 private:
  Window window_;
};

class GlobalAveragePool final : public Kernel {
 public:
  explicit GlobalAveragePool(const Node& node)
      : scale_(node.PositiveFloat("scale")),
        input_zero_point_(node.ZeroPoint("input_zero_point")),
        output_zero_point_(node.ZeroPoint("output_zero_point")) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    RequireImages(input.shape);
    const int64_t batch = input.shape[0], channels = input.shape[3];
    const int64_t pixels = input.shape[1] * input.shape[2];
    Require(pixels > 0, "an empty image has no average");
    auto* output = static_cast<uint8_t*>(call.Output({batch, 1, 1, channels}));
    call.ParallelFor(batch, [&](size_t image) {
      Average(input.data<uint8_t>() + image * pixels * channels, pixels, channels,
              output + image * channels);
    });
  }

 private:
  void Average(const uint8_t* __restrict image, int64_t pixels, size_t channels,
               uint8_t* output) const {
    std::vector<int64_t> sums(channels, -pixels * input_zero_point_);
    for (int64_t pixel = 0; pixel < pixels; ++pixel, image += channels) {
      for (size_t channel = 0; channel < channels; ++channel) sums[channel] += image[channel];
    }
    const float scale = scale_ / static_cast<float>(pixels);
    for (size_t channel = 0; channel < channels; ++channel) {
      output[channel] = RoundToUint8(static_cast<float>(sums[channel]) * scale, output_zero_point_);
    }
  }

  float scale_;
  uint8_t input_zero_point_, output_zero_point_;
};

}  // namespace

std::unique_ptr<Kernel> MakeMaxPool(const Node& node) { return std::make_unique<MaxPool>(node); }

std::unique_ptr<Kernel> MakeGlobalAveragePool(const Node& node) {
  return std::make_unique<GlobalAveragePool>(node);
}

}  // namespace fusewright
