#include "recipe.h"

#include <algorithm>
#include <cmath>

namespace fusewright::check {
namespace {

using Kind = Step::Kind;

// The steps work on values of about 1. This spreads those over the levels, and past them.
constexpr float kLevelsPerUnit = 50;
constexpr double kTolerance = 2e-4;

Step AnyStep(Element operand_type) {
  const auto kind = OneOf({Kind::kClip, Kind::kLeakyRelu, Kind::kAffine, Kind::kAdd,
                           Kind::kMultiply, Kind::kHardGate, Kind::kCurve, Kind::kGate});
  switch (kind) {
    case Kind::kClip:
      return {kind, {OneOf({0.0f, -1.5f, -INFINITY}), OneOf({1.0f, 6.0f, INFINITY})}};
    case Kind::kLeakyRelu:
    case Kind::kAffine:
      return {kind, {Uniform(-1.5, 1.5), Uniform(-1, 1)}};
    case Kind::kAdd:
    case Kind::kMultiply:
      if (operand_type == Element::kFloat) return {kind, {Uniform(0.5, 1), Uniform(-1, 1)}};
      return {kind, {Uniform(0.002, 0.008), static_cast<float>(AnyZeroPoint())}};
    case Kind::kHardGate:
      return {kind, {Uniform(0.1, 1), Uniform(0, 1), Uniform(-0.2, 0.2), Uniform(0.8, 1.2)}};
    case Kind::kCurve:
    case Kind::kGate:
      break;
  }
  Step step{kind, {}};
  for (float& argument : step.arguments) argument = Uniform(0.1, 0.6);
  return step;
}

double Curve(double value, const float* arguments) {
  const double t = std::clamp(value * arguments[0], -1.0, 1.0);
  double above = 0, below = 1, odd = t, even = t * t;
  for (int i = 1; i <= 4; ++i, odd *= t * t) above += arguments[i] * odd;
  for (int i = 5; i <= 7; ++i, even *= t * t) below += arguments[i] * even;
  return std::clamp(above / below + 0.5, 0.0, 1.0);
}

GuardedBytes OperandData(const Operand& operand, size_t rows, size_t channels) {
  const size_t count = rows == 0 ? 0 : (rows - 1) * operand.stride + channels;
  return operand.type == Element::kFloat ? UniformFloats(count, -1, 1)
                                         : Guarded<uint8_t>(count, AnyLevel);
}

}  // namespace

Recipe::Recipe(size_t rows, size_t channels, Element type, double magnitude)
    : rows_(rows),
      channels_(channels),
      type_(type),
      zero_point_(AnyZeroPoint()),
      scale_(UniformFloats(channels + kPanelWidth - 1, -3 / magnitude, 3 / magnitude)),
      bias_(UniformFloats(channels + kPanelWidth - 1, -1, 1)),
      operand_{nullptr, OneOf({Element::kLevel, Element::kFloat}),
               OneOf<size_t>({0, channels, channels, channels + 3})},
      operand_data_(OperandData(operand_, rows, channels)) {
  if (type == Element::kSum) return;
  for (int count = Between(0, 3); count > 0; --count) {
    steps_.push_back(AnyStep(operand_.type));
    const Kind kind = steps_.back().kind;
    if (kind == Kind::kAdd || kind == Kind::kMultiply) operand_.data = operand_data_.data();
  }
  if (type == Element::kLevel) steps_.push_back({Kind::kAffine, {kLevelsPerUnit, 0}});
}

Epilogue Recipe::ToEpilogue() const {
  return {scale_.As<float>(), bias_.As<float>(), steps_.data(), steps_.size(), type_, zero_point_};
}

double Recipe::Apply(const Step& step, double value, size_t row, size_t channel) const {
  const float* arguments = step.arguments;
  const auto operand = [&] {
    const size_t at = row * operand_.stride + channel;
    const double stored =
        operand_.type == Element::kFloat ? operand_data_.As<float>()[at] : operand_data_.data()[at];
    return (stored - arguments[1]) * arguments[0];
  };
  const double affine = value * arguments[0] + arguments[1];
  switch (step.kind) {
    case Kind::kClip:
      return std::clamp<double>(value, arguments[0], arguments[1]);
    case Kind::kLeakyRelu:
      return value < 0 ? value * arguments[0] : value;
    case Kind::kAffine:
      return affine;
    case Kind::kAdd:
      return value + operand();
    case Kind::kMultiply:
      return value * operand();
    case Kind::kHardGate:
      return value * std::clamp<double>(affine, arguments[2], arguments[3]);
    case Kind::kCurve:
      return Curve(value, arguments);
    case Kind::kGate:
      return value * Curve(value, arguments);
  }
  return NAN;
}

void Recipe::Verify(const GuardedBytes& output, const std::vector<double>& values) const {
  for (size_t i = 0; i < rows_ * channels_; ++i) {
    if (type_ == Element::kSum) {
      ExpectNear(output.As<int32_t>()[i], values[i], 0, i);
      continue;
    }
    const size_t row = i / channels_, channel = i % channels_;
    double value = values[i] * scale_.As<float>()[channel] + bias_.As<float>()[channel];
    for (const Step& step : steps_) value = Apply(step, value, row, channel);
    if (type_ == Element::kFloat) {
      ExpectNear(output.As<float>()[i], value, kTolerance * (1 + std::fabs(value)), i);
    } else {
      ExpectLevel(output.data()[i], value, zero_point_, kTolerance * kLevelsPerUnit, i);
    }
  }
}

}  // namespace fusewright::check
