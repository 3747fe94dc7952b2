#include "ops/layer.h"

#include <algorithm>
#include <cmath>

#include "ops/broadcast.h"
#include "ops/ops.h"

namespace fusewright {
namespace {

// LeakyReLU's slope is stored as a whole number of these.
constexpr float kSlopeUnit = 1.0f / (1 << 24);

std::vector<std::string> Words(const std::string& text) {
  std::vector<std::string> words;
  for (size_t start = 0; start < text.size(); start += words.back().size() + 1) {
    words.push_back(text.substr(start, text.find(' ', start) - start));
  }
  return words;
}

std::vector<Step> ReadSteps(const Node& node) {
  const std::vector<std::string> names = Words(node.String("steps"));
  if (names.empty()) return {};
  const std::vector<float> arguments = node.Floats("step_arguments");
  size_t used = 0;
  const auto next = [&] {
    Require(used < arguments.size(), "'step_arguments' is too short for the steps");
    Require(std::isfinite(arguments[used]), "'step_arguments' must be finite");
    return arguments[used++];
  };

  std::vector<Step> steps;
  for (const std::string& name : names) {
    Step& step = steps.emplace_back();
    if (name == "clip") {
      step.kind = Step::Kind::kClip;
      step.clip = {next(), next()};
    } else if (name == "add") {
      step.kind = Step::Kind::kAdd;
      step.operand = {next(), next()};
    } else if (name == "leaky_relu") {
      step.kind = Step::Kind::kLeakyRelu;
      step.slope = next() * kSlopeUnit;
    } else {
      throw std::invalid_argument("unknown step '" + name +
                                  "'; load the library that was delivered with the model");
    }
  }
  Require(used == arguments.size(), "'step_arguments' is too long for the steps");
  return steps;
}

std::vector<float> ReadByChannel(const Node& node, size_t input, const char* role,
                                 size_t channels) {
  const Tensor tensor = node.Constant(input, role);
  const float* first = tensor.data<float>();
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (tensor.shape != Shape{static_cast<int64_t>(channels)} ||
      !std::all_of(first, first + channels, is_finite)) {
    throw std::invalid_argument(std::string(role) + " must hold one finite value for each of " +
                                std::to_string(channels) + " channels");
  }
  std::vector<float> values(first, first + channels);
  values.resize(channels + kPanelWidth);
  return values;
}

OutputType OutputTypeOf(const Node& node) {
  if (node.output_type() == ort::Type::kInt32) return OutputType::kSums;
  return node.output_type() == ort::Type::kFloat ? OutputType::kFloat : OutputType::kUint8;
}

size_t CheckedDepth(size_t depth) {
  Require(depth > 0 && depth <= kMaxDepth, "an output must sum between 1 and 65536 products");
  return depth;
}

Shape OutputShape(const Call& call, const Shape& sums, const NodeEpilogue& epilogue) {
  if (!epilogue.has_operand()) return sums;
  return BroadcastShape(sums, call.Input(epilogue.operand_input()).shape);
}

Destination Allocate(const Call& call, const Shape& shape, const NodeEpilogue& epilogue,
                     std::vector<uint8_t>& expanded_operand) {
  const size_t channels = shape.back();
  const uint8_t* operand =
      epilogue.has_operand() ? Expand(call.Input(epilogue.operand_input()), shape, expanded_operand)
                             : nullptr;
  return {call.Output(shape), operand, channels ? ElementCount(shape) / channels : 0, channels};
}

}  // namespace

NodeEpilogue::NodeEpilogue(const Node& node, size_t scale_input, size_t channels)
    : type_(OutputTypeOf(node)), operand_input_(scale_input + 2) {
  if (type_ == OutputType::kSums) return;
  scale_ = ReadByChannel(node, scale_input, "the scale", channels);
  bias_ = ReadByChannel(node, scale_input + 1, "the bias", channels);
  steps_ = ReadSteps(node);
  if (type_ == OutputType::kUint8) zero_point_ = node.ZeroPoint("output_zero_point");

  const size_t operands = std::count_if(
      steps_.begin(), steps_.end(), [](const Step& step) { return step.kind == Step::Kind::kAdd; });
  Require(node.InputCount() == operand_input_ + operands,
          "each 'add' step needs an input of its own");
  has_operand_ = operands > 0;
}

Epilogue NodeEpilogue::View() const {
  return {scale_.data(), bias_.data(), steps_.data(), steps_.size(), type_, zero_point_};
}

NodeEpilogue NodeEpilogue::Repeated(size_t channels) const {
  NodeEpilogue repeated = *this;
  repeated.scale_.assign(channels + kPanelWidth, scale_[0]);
  repeated.bias_.assign(channels + kPanelWidth, bias_[0]);
  return repeated;
}

void FinishStored(const Call& call, const InstructionSet& set, const Tensor& values,
                  const NodeEpilogue& epilogue) {
  const Shape shape = OutputShape(call, values.shape, epilogue);
  std::vector<uint8_t> expanded_operand;
  std::vector<int32_t> expanded_values;  // Floats too, as they are only moved.
  const auto finish = [&](const NodeEpilogue& fitting) {
    RunEpilogue(set, Expand(values, shape, expanded_values), values.type == ort::Type::kInt32,
                fitting.View(), Allocate(call, shape, epilogue, expanded_operand), PoolOf(call));
  };
  if (shape.back() == values.shape.back()) return finish(epilogue);
  finish(epilogue.Repeated(shape.back()));
}

Layer::Layer(const Node& node, size_t channels, size_t depth, size_t groups,
             const Product::ReadChannel& read)
    : set_(SelectInstructionSet()),
      input_zero_point_(node.ZeroPoint("input_zero_point")),
      epilogue_(node, 2, channels),
      product_(set_, channels, CheckedDepth(depth), groups, input_zero_point_, read) {}

void Layer::Run(const Call& call, const Patches& patches, const Shape& shape) const {
  const Shape output_shape = OutputShape(call, shape, epilogue_);
  if (output_shape == WithRank(shape, output_shape.size())) {
    std::vector<uint8_t> expanded_operand;
    const Destination destination = Allocate(call, output_shape, epilogue_, expanded_operand);
    return product_.Run(patches, epilogue_.View(), destination, PoolOf(call));
  }

  // The operand is the larger one, so each sum feeds several outputs and has to be stored.
  std::vector<int32_t> sums(ElementCount(shape));
  const Epilogue store_sums{nullptr, nullptr, nullptr, 0, OutputType::kSums, 0};
  const Destination stored{sums.data(), nullptr, patches.Count(),
                           static_cast<size_t>(shape.back())};
  product_.Run(patches, store_sums, stored, PoolOf(call));
  FinishStored(call, set_, {ort::Type::kInt32, shape, sums.data()}, epilogue_);
}

}  // namespace fusewright
