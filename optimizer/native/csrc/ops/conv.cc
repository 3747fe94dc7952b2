// Int8Conv: channels-last images in and out. The weights are stored as ONNX's Conv has them.
#include "ops/layer.h"
#include "ops/ops.h"
#include "ops/window.h"

namespace fusewright {
namespace {

// From [channels, height, width] to a patch's [height, width, channels].
Product::ReadChannel ChannelReader(const Tensor& weights) {
  const size_t inputs = weights.shape[1], taps = weights.shape[2] * weights.shape[3];
  return [inputs, taps, all = weights.data<int8_t>()](size_t channel, int8_t* to) {
    const size_t input_count = inputs, tap_count = taps;  // Stores of bytes may alias captures.
    const int8_t* from = all + channel * input_count * tap_count;
    for (size_t tap = 0; tap < tap_count; ++tap) {
      for (size_t input = 0; input < input_count; ++input) *to++ = from[input * tap_count + tap];
    }
  };
}

class Conv final : public Kernel {
 public:
  Conv(const Node& node, const Tensor& weights, int64_t groups)
      : groups_(groups),
        inputs_(weights.shape[1] * groups),
        outputs_(weights.shape[0]),
        window_(node, {weights.shape[2], weights.shape[3]}, false),
        layer_(node, outputs_, ElementCount(weights.shape) / outputs_, groups,
               ChannelReader(weights)) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    const Axis y = window_.Along(0, input.shape), x = window_.Along(1, input.shape);
    if (input.shape[3] != inputs_) {
      throw std::invalid_argument("the input " + Describe(input.shape) + " must end in " +
                                  std::to_string(inputs_) + " channels");
    }
    const size_t batch = input.shape[0], channels = inputs_;
    const Patches patches{input.data<uint8_t>(),    batch, y, x, channels, groups_,
                          layer_.input_zero_point()};
    layer_.Run(call, patches, {input.shape[0], y.output, x.output, outputs_});
  }

 private:
  size_t groups_;
  int64_t inputs_, outputs_;
  Window window_;
  Layer layer_;
};

}  // namespace

std::unique_ptr<Kernel> MakeConv(const Node& node) {
  const Tensor weights = node.Constant(1, "the weights");
  Require(weights.shape.size() == 4 && ElementCount(weights.shape) > 0,
          "the weights must have 4 axes, none of them empty");
  const int64_t groups = node.Int("group", 1, weights.shape[0]);
  Require(weights.shape[0] % groups == 0, "'group' must divide the output channels");
  return std::make_unique<Conv>(node, weights, groups);
}

}  // namespace fusewright
