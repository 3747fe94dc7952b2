// Int8Lstm and Int8Gru: ONNX's LSTM and GRU with their usual activations, and weights in int8.
#include <cmath>

#include "kernels/recurrence.h"
#include "ops/layer.h"
#include "runtime/registry.h"

namespace fusewright {
namespace {

enum Input { kInput, kLevelsIn, kScalesIn, kStateLevels, kStateScales, kBias, kFirstState };

const float* ReadFloats(const Node& node, Input input, const Shape& shape) {
  const Tensor tensor = node.Constant(input, "each scale and bias");
  const float* values = tensor.data<float>();
  Require(tensor.shape == shape && std::all_of(values, values + ElementCount(shape),
                                               [](float x) { return std::isfinite(x); }),
          "each scale and bias must hold one finite value for each channel of the weights");
  return values;
}

class Recurrent final : public Kernel {
 public:
  Recurrent(const Node& node, Cell cell)
      : state_count_(cell == Cell::kLstm ? 2 : 1),
        has_lengths_(node.InputCount() > kFirstState + state_count_) {
    const std::string direction = node.String("direction");
    is_reversed_ = direction == "reverse";
    Require(is_reversed_ || direction == "forward" || direction == "bidirectional",
            "'direction' must be forward, reverse or bidirectional");
    const int64_t count = direction == "bidirectional" ? 2 : 1;
    hidden_ = node.Int("hidden_size", 1, kMaxDepth);
    const int64_t channels = GatesOf(cell) * hidden_;
    const Tensor levels = node.Constant(kLevelsIn, "the weights");
    const Tensor state_levels = node.Constant(kStateLevels, "the state's weights");
    depth_ = levels.shape.empty() ? 0 : levels.shape.back();
    Require(depth_ > 0 && depth_ <= int64_t{kMaxDepth} &&
                levels.shape == Shape{count, channels, depth_} &&
                state_levels.shape == Shape{count, channels, hidden_},
            "the weights must be [directions, gates * hidden_size, depth]");
    const float* scales = ReadFloats(node, kScalesIn, {count, channels, 1});
    const float* state_scales = ReadFloats(node, kStateScales, {count, channels, 1});
    const float* bias = ReadFloats(node, kBias, {count, 2 * channels});
    for (int64_t first = 0; first < count * channels; first += channels) {
      directions_.push_back(std::make_unique<Recurrence>(
          SelectInstructionSet(), cell,
          GateWeights{levels.data<int8_t>() + first * depth_, scales + first, bias + 2 * first,
                      static_cast<size_t>(depth_)},
          GateWeights{state_levels.data<int8_t>() + first * hidden_, state_scales + first,
                      bias + 2 * first + channels, static_cast<size_t>(hidden_)}));
    }
  }

  void Run(const Call& call) const override {
    const Tensor input = call.Input(kInput);
    Require(input.shape.size() == 3, "the input must be [steps, batch, depth]");
    RequireChannels(input.shape, depth_);
    const int64_t steps = input.shape[0], batch = input.shape[1], count = directions_.size();
    const int32_t* lengths = has_lengths_ ? ReadLengths(call, steps, batch) : nullptr;
    auto* outputs = static_cast<float*>(call.Output({steps, count, batch, hidden_}));
    float* states[2] = {};
    for (size_t i = 0; i < state_count_; ++i) states[i] = StartState(call, i, batch);

    const size_t size = batch * hidden_;
    for (int64_t i = 0; size > 0 && i < count; ++i) {
      const auto own = [&](float* all) { return all ? all + i * size : nullptr; };
      directions_[i]->Run(
          {input.data<float>(), static_cast<size_t>(steps), static_cast<size_t>(batch), lengths,
           is_reversed_ || i == 1, own(states[0]), own(states[1]), own(outputs), count * size},
          call.Pool());
    }
  }

 private:
  const int32_t* ReadLengths(const Call& call, int64_t steps, int64_t batch) const {
    const Tensor tensor = call.Input(kFirstState + state_count_);
    const auto* lengths = tensor.data<int32_t>();
    Require(
        tensor.shape == Shape{batch} &&
            std::all_of(lengths, lengths + batch, [=](int32_t x) { return x >= 0 && x <= steps; }),
        "each sequence needs a length from 0 to the number of steps");
    return lengths;
  }

  // The output for the last state, holding the first.
  float* StartState(const Call& call, size_t index, int64_t batch) const {
    const Tensor first = call.Input(kFirstState + index);
    const Shape shape{static_cast<int64_t>(directions_.size()), batch, hidden_};
    Require(first.shape == shape || first.shape == Shape{shape[0], 1, hidden_},
            "a first state must be [directions, batch or 1, hidden_size]");
    auto* state = static_cast<float*>(call.Output(shape, 1 + index));
    for (int64_t row = 0; row < shape[0] * batch; ++row) {
      const int64_t source = first.shape == shape ? row : row / batch;
      std::copy_n(first.data<float>() + source * hidden_, hidden_, state + row * hidden_);
    }
    return state;
  }

  size_t state_count_;
  bool has_lengths_, is_reversed_;
  int64_t depth_, hidden_;
  std::vector<std::unique_ptr<Recurrence>> directions_;
};

std::unique_ptr<Kernel> MakeLstm(const Node& node) {
  return std::make_unique<Recurrent>(node, Cell::kLstm);
}

std::unique_ptr<Kernel> MakeGru(const Node& node) {
  const bool is_late = node.Int("linear_before_reset", 0, 1);
  return std::make_unique<Recurrent>(node, is_late ? Cell::kGruWithLateReset : Cell::kGru);
}

constexpr ort::Type kLengths = ort::Type::kInt32;
const Registered kOps{
    {"Int8LstmToFloat",
     MakeLstm,
     {kFloat, kWeights, kFloat, kWeights, kFloat, kFloat, kFloat, kFloat, kLengths},
     {kFloat, kFloat, kFloat},
     /*optional_inputs=*/1,
     /*variants=*/2},
    {"Int8GruToFloat",
     MakeGru,
     {kFloat, kWeights, kFloat, kWeights, kFloat, kFloat, kFloat, kLengths},
     {kFloat, kFloat},
     /*optional_inputs=*/1,
     /*variants=*/2},
};

}  // namespace
}  // namespace fusewright
