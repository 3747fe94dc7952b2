// QuantizeToChannelsLast: QuantizeLinear and the change of layout, in one trip through memory.
#include "kernels/quantize.h"

#include "kernels/dispatch.h"
#include "ops/window.h"
#include "runtime/registry.h"

namespace fusewright {
namespace {

class QuantizeToChannelsLast final : public Kernel {
 public:
  explicit QuantizeToChannelsLast(const Node& node)
      : kernels_(SelectInstructionSet().vectors),
        scale_(node.PositiveFloat("scale")),
        zero_point_(node.ZeroPoint("output_zero_point")) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    const Shape& shape = input.shape;
    RequireImages(shape);
    auto* output = static_cast<uint8_t*>(call.Output({shape[0], shape[2], shape[3], shape[1]}));
    if (!output) return;
    QuantizeImages(kernels_, input.data<float>(), shape[0], shape[1], shape[2] * shape[3], scale_,
                   zero_point_, output, call.Pool());
  }

 private:
  const VectorKernels& kernels_;
  float scale_;
  uint8_t zero_point_;
};

const Registered kOps{
    {"QuantizeToChannelsLast", Make<QuantizeToChannelsLast>, {kFloat}, {kLevels}}};

}  // namespace
}  // namespace fusewright
