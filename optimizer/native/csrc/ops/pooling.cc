// The pools, and RepeatPixels.
#include "kernels/pooling.h"

#include "kernels/dispatch.h"
#include "ops/window.h"
#include "runtime/registry.h"

namespace fusewright {
namespace {

Pooling Allocate(const Call& call, const Window& window) {
  const Tensor input = call.Input(0);
  const Axis y = window.Along(0, input.shape), x = window.Along(1, input.shape);
  const size_t batch = input.shape[0], channels = input.shape[3];
  void* output = call.Output({input.shape[0], y.output, x.output, input.shape[3]});
  return {input.data<uint8_t>(), batch, y, x, channels, static_cast<uint8_t*>(output)};
}

Shape KernelShape(const Node& node) { return node.Ints("kernel_shape", 2, 1, kMaxWindowAttribute); }

Mean ReadMean(const Node& node) {
  return {node.PositiveFloat("scale"), node.ZeroPoint("input_zero_point"),
          node.ZeroPoint("output_zero_point")};
}

class MaxPool final : public Kernel {
 public:
  explicit MaxPool(const Node& node)
      : kernels_(SelectInstructionSet().vectors),
        window_(node, KernelShape(node), node.Int("ceil_mode", 0, 1) != 0) {}

  void Run(const Call& call) const override {
    PoolMax(kernels_, Allocate(call, window_), call.Pool());
  }

 private:
  const VectorKernels& kernels_;
  Window window_;
};

class AveragePool final : public Kernel {
 public:
  explicit AveragePool(const Node& node)
      : kernels_(SelectInstructionSet().vectors),
        window_(node, KernelShape(node), false),
        counts_padding_(node.Int("count_include_pad", 0, 1) != 0),
        mean_(ReadMean(node)) {
    Require(ElementCount(KernelShape(node)) <= kMaxAverageArea &&
                KernelShape(node)[0] <= kMaxAverageHeight,
            "the window is too large");
  }

  void Run(const Call& call) const override {
    PoolAverage(kernels_, Allocate(call, window_), mean_, counts_padding_, call.Pool());
  }

 private:
  const VectorKernels& kernels_;
  Window window_;
  bool counts_padding_;
  Mean mean_;
};

class GlobalAveragePool final : public Kernel {
 public:
  explicit GlobalAveragePool(const Node& node)
      : mean_(node.output_type() == ort::Type::kFloat ? Mean{} : ReadMean(node)) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    RequireImages(input.shape);
    const int64_t batch = input.shape[0], channels = input.shape[3];
    const int64_t pixels = input.shape[1] * input.shape[2];
    Require(pixels > 0, "an empty image has no average");
    void* output = call.Output({batch, 1, 1, channels});
    if (!output) return;
    if (input.type == ort::Type::kFloat) {
      return PoolGlobalAverage(input.data<float>(), batch, pixels, channels,
                               static_cast<float*>(output), call.Pool());
    }
    PoolGlobalAverage(input.data<uint8_t>(), batch, pixels, channels, mean_,
                      static_cast<uint8_t*>(output), call.Pool());
  }

 private:
  Mean mean_;
};

class Repeater final : public Kernel {
 public:
  explicit Repeater(const Node& node) : factors_(node.Ints("factors", 2, 1, kMaxWindowAttribute)) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    const Shape& shape = input.shape;
    RequireImages(shape);
    void* output =
        call.Output({shape[0], shape[1] * factors_[0], shape[2] * factors_[1], shape[3]});
    if (!output) return;
    const size_t pixel_bytes = shape[3] * (input.type == ort::Type::kFloat ? sizeof(float) : 1);
    RepeatPixels(input.data<uint8_t>(), shape[0] * shape[1], shape[2], pixel_bytes, factors_[0],
                 factors_[1], static_cast<uint8_t*>(output), call.Pool());
  }

 private:
  Shape factors_;
};

const Registered kOps{
    {"Int8MaxPool", Make<MaxPool>, {kLevels}, {kLevels}},
    {"Int8AveragePool", Make<AveragePool>, {kLevels}, {kLevels}},
    {"Int8GlobalAveragePool", Make<GlobalAveragePool>, {kLevels}, {kLevels}},
    {"Float32GlobalAveragePoolToFloat", Make<GlobalAveragePool>, {kFloat}, {kFloat}},
    {"RepeatPixels", Make<Repeater>, {kLevels}, {kLevels}},
    {"RepeatPixelsToFloat", Make<Repeater>, {kFloat}, {kFloat}},
};

}  // namespace
}  // namespace fusewright
