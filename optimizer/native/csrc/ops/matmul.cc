// Int8MatMul: [..., depth] times constant weights, [depth, channels] or transposed.
#include <cstring>

#include "ops/layer.h"
#include "ops/ops.h"

namespace fusewright {
namespace {

Product::ReadChannel ChannelReader(const Tensor& weights, bool transposed) {
  return [&weights, transposed](size_t channel, int8_t* to) {
    const int8_t* from = weights.data<int8_t>();
    const size_t rows = weights.shape[0], columns = weights.shape[1];
    if (transposed) {
      std::memcpy(to, from + channel * columns, columns);
    } else {
      for (size_t row = 0; row < rows; ++row) to[row] = from[row * columns + channel];
    }
  };
}

class MatMul final : public Kernel {
 public:
  MatMul(const Node& node, const Tensor& weights, bool transposed)
      : depth_(weights.shape[transposed ? 1 : 0]),
        channels_(weights.shape[transposed ? 0 : 1]),
        layer_(node, channels_, depth_, 1, ChannelReader(weights, transposed)) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    if (input.shape.empty() || input.shape.back() != depth_) {
      throw std::invalid_argument("the input " + Describe(input.shape) + " must end in " +
                                  std::to_string(depth_) + " channels");
    }
    Shape shape = input.shape;
    shape.back() = channels_;
    const size_t depth = depth_, rows = ElementCount(input.shape) / depth;
    layer_.Run(call, {input.data<uint8_t>(), rows, {}, {}, depth, 1, 0}, shape);
  }

 private:
  int64_t depth_, channels_;
  Layer layer_;
};

}  // namespace

std::unique_ptr<Kernel> MakeMatMul(const Node& node) {
  const Tensor weights = node.Constant(1, "the weights");
  Require(weights.shape.size() == 2 && ElementCount(weights.shape) > 0,
          "the weights must have 2 axes, neither of them empty");
  return std::make_unique<MatMul>(node, weights, node.Int("transposed", 0, 1) != 0);
}

}  // namespace fusewright
