// Elementwise: an epilogue with no layer before it.
#include "kernels/dispatch.h"
#include "ops/epilogue.h"
#include "runtime/registry.h"

namespace fusewright {
namespace {

class Elementwise final : public Kernel {
 public:
  explicit Elementwise(const Node& node)
      : kernels_(SelectInstructionSet().vectors),
        channels_(ElementCount(node.Constant(1, "the scale").shape)),
        epilogue_(node, 1, channels_) {}

  void Run(const Call& call) const override {
    const Tensor values = call.Input(0);
    Require(!values.shape.empty() && (values.shape.back() == channels_ || channels_ == 1),
            "the input must end in as many channels as the scale has");
    void* output = call.Output(epilogue_.OutputShape(call, values.shape));
    if (output) epilogue_.RunOn(call, kernels_, values, output);
  }

 private:
  const VectorKernels& kernels_;
  int64_t channels_;
  NodeEpilogue epilogue_;
};

const Registered kOps{
    WithEpilogue("Elementwise", Make<Elementwise>, {kAny}, kLevels),
    WithEpilogue("ElementwiseToFloat", Make<Elementwise>, {kAny}, kFloat),
};

}  // namespace
}  // namespace fusewright
