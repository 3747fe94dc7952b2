// EpiloguePass: a layer's epilogue as a pass over memory, to measure what fusing it gains.
#include "ops/layer.h"
#include "ops/ops.h"

namespace fusewright {
namespace {

class EpiloguePass final : public Kernel {
 public:
  explicit EpiloguePass(const Node& node)
      : set_(SelectInstructionSet()),
        channels_(ElementCount(node.Constant(1, "the scale").shape)),
        epilogue_(node, 1, channels_) {}

  void Run(const Call& call) const override {
    const Tensor values = call.Input(0);
    Require(values.type == ort::Type::kInt32 || values.type == ort::Type::kFloat,
            "the input must be int32 or float");
    Require(!values.shape.empty() && (values.shape.back() == channels_ || channels_ == 1),
            "the input must end in as many channels as the scale has");
    if (values.shape.back() == channels_) return FinishStored(call, set_, values, epilogue_);
    FinishStored(call, set_, values, epilogue_.Repeated(values.shape.back()));
  }

 private:
  const InstructionSet& set_;
  int64_t channels_;
  NodeEpilogue epilogue_;
};

}  // namespace

std::unique_ptr<Kernel> MakeEpiloguePass(const Node& node) {
  return std::make_unique<EpiloguePass>(node);
}

}  // namespace fusewright
