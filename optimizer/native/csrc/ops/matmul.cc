// Int8MatMul, DynamicMatMul and Float32MatMul: [..., depth] times constant weights, which are
// [depth, channels] or transposed. The dynamic one reads floats, and quantizes each row over its
// own range.
#include "kernels/quantize.h"
#include "ops/layer.h"
#include "runtime/registry.h"

namespace fusewright {
namespace {

template <typename T = int8_t>
Weights ReadWeights(const Node& node, uint8_t zero_point) {
  const Tensor tensor = node.Constant(1, "the weights");
  Require(tensor.shape.size() == 2 && ElementCount(tensor.shape) > 0,
          "the weights must have 2 axes, neither of them empty");
  const bool transposed = node.Int("transposed", 0, 1) != 0;
  const size_t depth = tensor.shape[transposed], channels = tensor.shape[!transposed];
  const auto read = [=, all = tensor.data<T>()](size_t channel, void* row) {
    const size_t count = depth, stride = transposed ? 1 : channels;  // Stores may alias captures.
    const T* from = all + (transposed ? channel * depth : channel);
    if (transposed) return static_cast<void>(std::memcpy(row, from, count * sizeof(T)));
    for (size_t i = 0; i < count; ++i) {
      std::memcpy(static_cast<char*>(row) + i * sizeof(T), from + i * stride, sizeof(T));
    }
  };
  Weights weights{sizeof(T), channels, depth, 1, zero_point, read};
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
        row_bytes_(depth_ * weights.element_size),
        layer_(set_, NodeEpilogue(node, scale_input, channels_),
               DirectOrRounded(node, set_, weights)) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    RequireChannels(input.shape, depth_);
    Multiply(call, input.data<uint8_t>(), input.shape, nullptr);
  }

 protected:
  void Multiply(const Call& call, const uint8_t* input, Shape shape, const RowGrid* grids) const {
    const int64_t rows = ElementCount(shape) / depth_;
    shape.back() = channels_;
    layer_.Run(call, {input, 1, {}, {rows, rows}, row_bytes_, 1, 0}, shape, grids);
  }

  const InstructionSet& set_;
  size_t depth_, channels_, row_bytes_;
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

std::unique_ptr<Kernel> MakeFloatMatMul(const Node& node) {
  return std::make_unique<MatMul>(node, ReadWeights<float>(node, 0), 2);
}

const std::vector kDynamicInputs{kFloat, kWeights, kFloat, kFloat};
const Registered kOps{
    WithEpilogue("Int8MatMul", Make<MatMul>, {kLevels, kWeights}, kLevels),
    WithEpilogue("Int8MatMulToFloat", Make<MatMul>, {kLevels, kWeights}, kFloat),
    WithEpilogue("DynamicMatMul", Make<DynamicMatMul>, kDynamicInputs, kLevels),
    WithEpilogue("DynamicMatMulToFloat", Make<DynamicMatMul>, kDynamicInputs, kFloat),
    WithEpilogue("Float32MatMul", MakeFloatMatMul, {kFloat, kFloat}, kLevels),
    WithEpilogue("Float32MatMulToFloat", MakeFloatMatMul, {kFloat, kFloat}, kFloat),
    // Without the epilogue, for verification. No delivered model holds these.
    {"Int8MatMulSums", Make<MatMul>, {kLevels, kWeights}, {kSums}},
    {"DynamicMatMulSums", Make<DynamicMatMul>, kDynamicInputs, {kSums}},
};

}  // namespace
}  // namespace fusewright
