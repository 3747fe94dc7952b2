#include "ops/epilogue.h"

#include <algorithm>
#include <cmath>

#include "kernels/elementwise.h"
#include "ops/broadcast.h"

namespace fusewright {
namespace {

// LeakyReLU's slope is stored as a whole number of these.
constexpr float kSlopeUnit = 1.0f / (1 << 24);

// A name for each list of steps that a model may hold. As MAX_VARIANTS in Python.
constexpr int kMaxVariants = 12;

struct StepForm {
  const char* name;
  Step::Kind kind;
  size_t arguments;
};

constexpr StepForm kStepForms[] = {
    {"clip", Step::Kind::kClip, 2},         {"leaky_relu", Step::Kind::kLeakyRelu, 1},
    {"affine", Step::Kind::kAffine, 2},     {"add", Step::Kind::kAdd, 2},
    {"multiply", Step::Kind::kMultiply, 2}, {"hard_gate", Step::Kind::kHardGate, 4},
    {"curve", Step::Kind::kCurve, 8},       {"gate", Step::Kind::kGate, 8},
};

const StepForm& FormOf(const std::string& name) {
  for (const StepForm& form : kStepForms) {
    if (name == form.name) return form;
  }
  throw std::invalid_argument("unknown step '" + name +
                              "'; load the library that was delivered with the model");
}

std::vector<std::string> Words(const std::string& text) {
  std::vector<std::string> words;
  for (size_t start = 0; start < text.size(); start += words.back().size() + 1) {
    words.push_back(text.substr(start, text.find(' ', start) - start));
  }
  return words;
}

bool IsFinite(float value) { return std::isfinite(value); }

std::vector<Step> ReadSteps(const Node& node) {
  const std::vector<std::string> names = Words(node.String("steps"));
  if (names.empty()) return {};
  const std::vector<float> arguments = node.Floats("step_arguments");
  Require(std::all_of(arguments.begin(), arguments.end(), IsFinite),
          "'step_arguments' must be finite");
  std::vector<Step> steps;
  size_t used = 0;
  for (const std::string& name : names) {
    const StepForm& form = FormOf(name);
    Require(used + form.arguments <= arguments.size(),
            "'step_arguments' is too short for the steps");
    Step& step = steps.emplace_back(Step{form.kind, {}});
    std::copy_n(&arguments[used], form.arguments, step.arguments);
    if (form.kind == Step::Kind::kLeakyRelu) step.arguments[0] *= kSlopeUnit;
    used += form.arguments;
  }
  Require(used == arguments.size(), "'step_arguments' is too long for the steps");
  return steps;
}

bool ReadsOperand(const Step& step) {
  return step.kind == Step::Kind::kAdd || step.kind == Step::Kind::kMultiply;
}

}  // namespace

Element ElementOf(ort::Type type) {
  if (type == ort::Type::kUint8) return Element::kLevel;
  if (type == ort::Type::kFloat) return Element::kFloat;
  Require(type == ort::Type::kInt32, "an input must be uint8, int32 or float");
  return Element::kSum;
}

Aligned<float> ReadByChannel(const Node& node, size_t input, const char* role, size_t channels) {
  const Tensor tensor = node.Constant(input, role);
  const float* first = tensor.data<float>();
  if (tensor.shape != Shape{static_cast<int64_t>(channels)} ||
      !std::all_of(first, first + channels, IsFinite)) {
    throw std::invalid_argument(std::string(role) + " must hold one finite value for each of " +
                                std::to_string(channels) + " channels");
  }
  Aligned<float> values(first, first + channels);
  values.resize(channels + kPanelWidth);
  return values;
}

Op WithEpilogue(const char* name, MakeKernel make, std::vector<ort::Type> inputs,
                ort::Type output) {
  inputs.insert(inputs.end(), {kFloat, kFloat, kAny});
  return {name, make, inputs, {output}, 1, kMaxVariants};
}

NodeEpilogue::NodeEpilogue(const Node& node, size_t scale_input, size_t channels)
    : type_(ElementOf(node.output_type())), operand_input_(scale_input + 2) {
  if (type_ == Element::kSum) return;
  scale_ = ReadByChannel(node, scale_input, "the scale", channels);
  bias_ = ReadByChannel(node, scale_input + 1, "the bias", channels);
  steps_ = ReadSteps(node);
  if (type_ == Element::kLevel) zero_point_ = node.ZeroPoint("output_zero_point");

  const size_t operands = std::count_if(steps_.begin(), steps_.end(), ReadsOperand);
  Require(node.InputCount() == operand_input_ + operands,
          "each 'add' or 'multiply' step needs an input of its own");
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

Shape NodeEpilogue::OutputShape(const Call& call, const Shape& values) const {
  return has_operand_ ? BroadcastShape(values, call.Input(operand_input_).shape) : values;
}

Destination NodeEpilogue::Bind(const Call& call, void* output, const Shape& shape) const {
  const size_t channels = shape.back();
  Destination destination{output, ElementCount(shape) / channels, channels};
  if (!has_operand_) return destination;

  const Tensor operand = call.Input(operand_input_);
  const Element type = ElementOf(operand.type);
  Require(type != Element::kSum, "the operand must be uint8 or float");
  // As the gates of a squeeze-and-excite block are.
  const bool is_one_row = !operand.shape.empty() && operand.shape.back() == shape.back() &&
                          ElementCount(operand.shape) == channels;
  destination.operand =
      is_one_row ? Operand{operand.bytes, type, 0}
                 : Operand{Expand(operand, SizeOf(type), shape, call.scratch()), type, channels};
  return destination;
}

void NodeEpilogue::RunOn(const Call& call, const VectorKernels& kernels, const Tensor& values,
                         void* output) const {
  const Shape shape = OutputShape(call, values.shape);
  const Element type = ElementOf(values.type);
  const auto run = [&](const NodeEpilogue& fitting) {
    RunEpilogue(kernels, Expand(values, SizeOf(type), shape, call.scratch()), type, fitting.View(),
                Bind(call, output, shape), call.Pool());
  };
  const bool fits = scale_.size() == shape.back() + kPanelWidth;
  fits ? run(*this) : run(Repeated(shape.back()));
}

}  // namespace fusewright
