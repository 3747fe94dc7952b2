// Int8Conv, ByteWinogradConv and Float32Conv: channels-last images in and out. The weights are
// stored as ONNX's Conv has them.
#include "kernels/byte_depthwise.h"
#include "kernels/byte_winograd.h"
#include "kernels/depthwise.h"
#include "kernels/winograd.h"
#include "ops/layer.h"
#include "ops/window.h"
#include "runtime/registry.h"

namespace fusewright {
namespace {

// Depthwise keeps every padded line under its window: gigabytes, with a huge dilation or pad.
constexpr int64_t kMaxRingReach = 256;
// ByteDepthwise also stacks the columns that a stride skips.
constexpr int64_t kMaxStackedStride = 4;

// From [channels, height, width] to a patch's [height, width, channels]. Where `merged` groups
// become one, a channel has zeros for the inputs of the others.
template <typename T>
void ReadChannel(const Tensor& weights, size_t groups, size_t merged, size_t channel, void* row) {
  const size_t inputs = weights.shape[1], taps = weights.shape[2] * weights.shape[3];
  const size_t place = channel / (weights.shape[0] / groups) % merged;
  const T* from = weights.data<T>() + channel * inputs * taps;
  if (merged > 1) std::memset(row, 0, taps * merged * inputs * sizeof(T));
  for (size_t tap = 0; tap < taps; ++tap) {
    char* to = static_cast<char*>(row) + (tap * merged + place) * inputs * sizeof(T);
    for (size_t i = 0; i < inputs; ++i) {
      std::memcpy(to + i * sizeof(T), from + i * taps + tap, sizeof(T));
    }
  }
}

Weights WeightsOf(const Tensor& tensor, size_t groups, size_t merged, uint8_t zero_point) {
  const bool are_floats = tensor.type == ort::Type::kFloat;
  const auto read = are_floats ? ReadChannel<float> : ReadChannel<int8_t>;
  const size_t channels = tensor.shape[0], depth = ElementCount(tensor.shape) / channels;
  return {are_floats ? sizeof(float) : 1,
          channels,
          depth * merged,
          groups / merged,
          zero_point,
          [=](size_t channel, void* row) { read(tensor, groups, merged, channel, row); }};
}

// Narrow groups share a panel, which they would otherwise each pad with zeros.
size_t GroupsToMerge(const Weights& weights) {
  size_t merged = std::max<size_t>(1, kPanelWidth / (weights.channels / weights.groups));
  while (weights.groups % merged != 0 || (merged > 1 && merged * weights.depth > kMaxDepth)) {
    --merged;
  }
  return merged;
}

class Conv final : public Kernel {
 public:
  Conv(const Node& node, const Tensor& weights, int64_t groups, bool is_byte_winograd)
      : element_size_(weights.type == ort::Type::kFloat ? sizeof(float) : 1),
        zero_point_(element_size_ == 1 ? node.ZeroPoint("input_zero_point") : 0),
        groups_(groups),
        inputs_(weights.shape[1] * groups),
        outputs_(weights.shape[0]),
        window_(node, {weights.shape[2], weights.shape[3]}, false),
        layer_(SelectInstructionSet(), NodeEpilogue(node, 2, outputs_),
               Choose(node, weights, is_byte_winograd)) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    const Axis y = window_.Along(0, input.shape), x = window_.Along(1, input.shape);
    RequireChannels(input.shape, inputs_);
    const size_t batch = input.shape[0], pixel_bytes = inputs_ * element_size_;
    const Patches patches{input.data<uint8_t>(), batch, y, x, pixel_bytes, groups_, zero_point_};
    layer_.Run(call, patches, {input.shape[0], y.output, x.output, outputs_});
  }

 private:
  // An algorithm is only a wish. Where it does not suit, the direct one is at least as exact.
  std::unique_ptr<Algorithm> Choose(const Node& node, const Tensor& tensor, bool is_byte_winograd) {
    const InstructionSet& set = SelectInstructionSet();
    const Weights weights = WeightsOf(tensor, groups_, 1, zero_point_);
    RequireSafeDepth(weights);
    if (is_byte_winograd) {
      Require(window_.IsDense(3) && ByteWinograd::Suits(weights),
              "it takes a dense 3x3 window, one group, and at least 32 inputs and 16 outputs");
      return std::make_unique<ByteWinograd>(set, weights);
    }
    if (tensor.shape[1] == 1 && Depthwise::Suits(weights) && window_.Reach() <= kMaxRingReach) {
      if (ByteDepthwise::Suits(set, weights) && window_.StrideAcross() <= kMaxStackedStride) {
        return std::make_unique<ByteDepthwise>(set, weights, tensor.shape[2]);
      }
      return std::make_unique<Depthwise>(set, weights);
    }
    if (!weights.AreFloats() && node.String("algorithm") == "winograd" && window_.IsDense(3) &&
        Winograd::Suits(weights)) {
      return std::make_unique<Winograd>(set, weights);
    }
    const Weights merged = WeightsOf(tensor, groups_, GroupsToMerge(weights), zero_point_);
    groups_ = merged.groups;
    return DirectOrRounded(node, set, merged);
  }

  size_t element_size_;
  uint8_t zero_point_;
  size_t groups_;
  int64_t inputs_, outputs_;
  Window window_;
  Layer layer_;
};

template <bool IsByteWinograd = false>
std::unique_ptr<Kernel> MakeConv(const Node& node) {
  const Tensor weights = node.Constant(1, "the weights");
  Require(weights.shape.size() == 4 && ElementCount(weights.shape) > 0,
          "the weights must have 4 axes, none of them empty");
  const int64_t groups = node.Int("group", 1, weights.shape[0]);
  Require(weights.shape[0] % groups == 0, "'group' must divide the output channels");
  return std::make_unique<Conv>(node, weights, groups, IsByteWinograd);
}

const Registered kOps{
    WithEpilogue("Int8Conv", MakeConv, {kLevels, kWeights}, kLevels),
    WithEpilogue("Int8ConvToFloat", MakeConv, {kLevels, kWeights}, kFloat),
    WithEpilogue("ByteWinogradConv", MakeConv<true>, {kLevels, kWeights}, kLevels),
    WithEpilogue("ByteWinogradConvToFloat", MakeConv<true>, {kLevels, kWeights}, kFloat),
    WithEpilogue("Float32Conv", MakeConv, {kFloat, kFloat}, kLevels),
    WithEpilogue("Float32ConvToFloat", MakeConv, {kFloat, kFloat}, kFloat),
    // Without the epilogue, for verification. No delivered model holds it.
    {"Int8ConvSums", MakeConv, {kLevels, kWeights}, {kSums}},
};

}  // namespace
}  // namespace fusewright
