// LayerNorm: along the last axis, in float.
#include "ops/layer.h"
#include "runtime/registry.h"

namespace fusewright {
namespace {

class LayerNorm final : public Kernel {
 public:
  explicit LayerNorm(const Node& node)
      : kernels_(SelectInstructionSet().vectors),
        width_(ElementCount(node.Constant(1, "the scale").shape)),
        scale_(ReadByChannel(node, 1, "the scale", width_)),
        bias_(ReadByChannel(node, 2, "the bias", width_)),
        epsilon_(node.PositiveFloat("epsilon")) {
    Require(width_ > 0, "the scale is empty");
  }

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    RequireChannels(input.shape, width_);
    auto* output = static_cast<float*>(call.Output(input.shape));
    ForEachRow(ElementCount(input.shape) / width_, width_, call.Pool(), [&](size_t row) {
      kernels_.normalize_row(input.data<float>() + row * width_, width_, scale_.data(),
                             bias_.data(), epsilon_, output + row * width_);
    });
  }

 private:
  const VectorKernels& kernels_;
  size_t width_;
  Aligned<float> scale_, bias_;
  float epsilon_;
};

const Registered kOps{{"LayerNormToFloat", Make<LayerNorm>, {kFloat, kFloat, kFloat}, {kFloat}}};

}  // namespace
}  // namespace fusewright
