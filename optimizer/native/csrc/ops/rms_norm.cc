// RmsNorm: along the last axis, in float. Ahead of blockwise products it is part of their op.
#include "kernels/dispatch.h"
#include "kernels/schedule.h"
#include "ops/layer.h"
#include "runtime/registry.h"

namespace fusewright {
namespace {

class RmsNorm final : public Kernel {
 public:
  explicit RmsNorm(const Node& node)
      : kernels_(SelectInstructionSet().language), epsilon_(node.PositiveFloat("epsilon")) {
    const Tensor gain = node.Constant(1, "the gain");
    Require(gain.shape.size() == 1 && gain.shape[0] > 0, "the gain must be a list of values");
    gain_.assign(gain.data<float>(), gain.data<float>() + gain.shape[0]);
  }

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    const size_t width = gain_.size();
    RequireChannels(input.shape, width);
    auto* output = static_cast<float*>(call.Output(input.shape));
    ForEachRow(ElementCount(input.shape) / width, width, call.Pool(), [&](size_t row) {
      kernels_.normalize(input.data<float>() + row * width, width, {gain_.data(), epsilon_},
                         output + row * width);
    });
  }

 private:
  const LanguageKernels& kernels_;
  float epsilon_;
  std::vector<float> gain_;
};

const Registered kOps{{"RmsNormToFloat", Make<RmsNorm>, {kFloat, kFloat}, {kFloat}}};

}  // namespace
}  // namespace fusewright
