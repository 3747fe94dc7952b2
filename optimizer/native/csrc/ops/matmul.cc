// Int8MatMul and DynamicMatMul: [..., depth] times constant weights, [depth, channels] or
// transposed. The dynamic one reads floats, and quantizes each row over its own range.
#include "kernels/product.h"
#include "kernels/quantize.h"
#include "ops/layer.h"
#include "runtime/registry.h"

namespace fusewright {
namespace {

Weights ReadWeights(const Node& node, uint8_t zero_point) {
  const Tensor tensor = node.Constant(1, "the weights");
  Require(tensor.shape.size() == 2 && ElementCount(tensor.shape) > 0,
          "the weights must have 2 axes, neither of them empty");
  const bool transposed = node.Int("transposed", 0, 1) != 0;
  const size_t depth = tensor.shape[transposed], channels = tensor.shape[!transposed];
  const auto read = [=, all = tensor.data<int8_t>()](size_t channel, void* row) {
    if (transposed) return static_cast<void>(std::memcpy(row, all + channel * depth, depth));
    const size_t count = depth, stride = channels;  // Stores of bytes may alias captures.
    const int8_t* from = all + channel;
    for (size_t i = 0; i < count; ++i) static_cast<int8_t*>(row)[i] = from[i * stride];
  };
  Weights weights{1, channels, depth, 1, zero_point, read};
  RequireSafeDepth(weights);
  return weights;
}

class MatMul : public Kernel {
 public:
  explicit MatMul(const Node& node)
      : MatMul(node, ReadWeights(node, node.ZeroPoint("input_zero_point")), 2) {}
  MatMul(const Node& node, const Weights& weights, size_t scale_input)
      : set_(SelectInstructionSet()),
        depth_(weights.depth),
        channels_(weights.channels),
        layer_(set_, NodeEpilogue(node, scale_input, channels_),
               std::make_unique<Product>(set_, weights)) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    RequireChannels(input.shape, depth_);
    Multiply(call, input.data<uint8_t>(), input.shape, nullptr);
  }

 protected:
  void Multiply(const Call& call, const uint8_t* levels, Shape shape, const RowGrid* grids) const {
    const size_t rows = ElementCount(shape) / depth_;
    shape.back() = channels_;
    layer_.Run(call, {levels, rows, {}, {}, depth_, 1, 0}, shape, grids);
  }

  const InstructionSet& set_;
  size_t depth_, channels_;
  Layer layer_;
};

class DynamicMatMul final : public MatMul {
 public:
  explicit DynamicMatMul(const Node& node)
      : MatMul(node, ReadWeights(node, 0), 4),
        shift_(ReadByChannel(node, 2, "the input's shift", depth_)),
        factor_(ReadByChannel(node, 3, "the input's factor", depth_)) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    RequireChannels(input.shape, depth_);
    const size_t rows = ElementCount(input.shape) / depth_;
    auto* levels = call.scratch().Take<uint8_t>(rows * depth_);
    auto* grids = call.scratch().Take<RowGrid>(rows);
    QuantizeRows(set_.vectors, input.data<float>(), rows, depth_, shift_.data(), factor_.data(),
                 levels, grids, call.Pool());
    Multiply(call, levels, input.shape, grids);
  }

 private:
  Aligned<float> shift_, factor_;
};

const std::vector kDynamicInputs{kFloat, kWeights, kFloat, kFloat};
const Registered kOps{
    WithEpilogue("Int8MatMul", Make<MatMul>, {kLevels, kWeights}, kLevels),
    WithEpilogue("Int8MatMulToFloat", Make<MatMul>, {kLevels, kWeights}, kFloat),
    WithEpilogue("DynamicMatMul", Make<DynamicMatMul>, kDynamicInputs, kLevels),
    WithEpilogue("DynamicMatMulToFloat", Make<DynamicMatMul>, kDynamicInputs, kFloat),
    // Without the epilogue, for verification. No delivered model holds these.
    {"Int8MatMulSums", Make<MatMul>, {kLevels, kWeights}, {kSums}},
    {"DynamicMatMulSums", Make<DynamicMatMul>, kDynamicInputs, {kSums}},
};

}  // namespace
}  // namespace fusewright
