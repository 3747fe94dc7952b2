// From sums to outputs, with the float operations of native/epilogue_body.py in the same order.
// That gives the same bits only without FMA contraction and with denormals: see compiler.py.
#pragma once

#include "runs.cuh"

namespace fusewright {

enum class Step { kClip, kLeakyRelu, kAffine, kAdd, kMultiply, kHardGate, kCurve, kGate };

template <Element Output, Element Operand, bool WholeRuns, Step... Steps>
class Epilogue {
 public:
  static constexpr Element kOutput = Output, kOperand = Operand;
  static constexpr bool kWholeRuns = WholeRuns;

  // `values` already have their scale and bias.
  template <int Length>
  static DEVICE Run<Output, Length> Finish(float (&values)[Length],
                                           const Run<Operand, Length>& operand,
                                           const Arguments& arguments) {
    UNROLLED for (int i = 0; i < Length; ++i) {
      values[i] = StepsFrom<0, Steps...>(values[i], ValueAt<Operand>(operand, i), arguments);
    }
    Run<Output, Length> run;
    if constexpr (Output == Element::kLevel) {
      UNROLLED for (int i = 0; i < Length; i += 4) {
        run.words[i / 4] = FourLevels(values + i, arguments.output_zero_point);
      }
    } else {
      UNROLLED for (int i = 0; i < Length; ++i) run.words[i] = __float_as_uint(values[i]);
    }
    return run;
  }

 private:
  static DEVICE float Clip(float value, float low, float high) {
    // Half the instructions, but it loses a NaN and the sign of a zero. No level shows either.
    if constexpr (Output == Element::kLevel) {
      return fminf(fmaxf(value, low), high);
    } else {
      const float raised = value < low ? low : value;
      return raised > high ? high : raised;
    }
  }

  // Those steps, and then a level's saturation. That takes in a last clip, such as a ReLU.
  template <int Index, Step Kind, Step... Rest>
  static DEVICE float StepsFrom(float value, float operand, const Arguments& arguments) {
    const float* given = arguments.steps[Index];
    if constexpr (Output == Element::kLevel && Kind == Step::kClip && sizeof...(Rest) == 0) {
      return Clip(value, Saturated(given[0], arguments), Saturated(given[1], arguments));
    } else {
      return StepsFrom<Index + 1, Rest...>(Apply<Kind>(value, operand, given), operand, arguments);
    }
  }

  template <int Index>
  static DEVICE float StepsFrom(float value, float, const Arguments& arguments) {
    return Output == Element::kLevel ? Saturated(value, arguments) : value;
  }

  static DEVICE float Saturated(float value, const Arguments& arguments) {
    const float lowest = static_cast<float>(-arguments.output_zero_point);
    return Clip(value, lowest, lowest + 255);
  }

  static DEVICE float Curve(float value, const float* given) {
    const float *above = given + 1, *below = given + 5;
    const float t = Clip(value * given[0], -1, 1), u = t * t;
    const float numerator = (((u * above[3] + above[2]) * u + above[1]) * u + above[0]) * t;
    const float denominator = ((u * below[2] + below[1]) * u + below[0]) * u + 1;
    return Clip(numerator / denominator + 0.5f, 0, 1);
  }

  template <Step Kind>
  static DEVICE float Apply(float value, float operand, const float* given) {
    switch (Kind) {
      case Step::kClip:
        return Clip(value, given[0], given[1]);
      case Step::kLeakyRelu:
        return value < 0 ? value * (given[0] * 0x1p-24f) : value;
      case Step::kAffine:
        return value * given[0] + given[1];
      case Step::kAdd:
        return value + (operand - given[1]) * given[0];
      case Step::kMultiply:
        return value * ((operand - given[1]) * given[0]);
      case Step::kHardGate:
        return value * Clip(value * given[0] + given[1], given[2], given[3]);
      case Step::kCurve:
        return Curve(value, given);
      case Step::kGate:
        return value * Curve(value, given);
    }
    return value;
  }

  // Adding 1.5 * 2^23 rounds half to even, and leaves the whole number in the last bits.
  // The zero point comes after that, since an odd one would turn the ties.
  static DEVICE Word FourLevels(const float* values, int zero_point) {
    constexpr float kRounder = 0x1.8p23f;
    Word levels = (static_cast<Word>(zero_point) - __float_as_uint(kRounder)) * 0x01010101;
    UNROLLED for (int i = 0; i < 4; ++i) levels += __float_as_uint(values[i] + kRounder) << 8 * i;
    return levels;
  }
};

// The scale and the bias of a run of channels.
template <int Length, bool Whole>
class Scaling {
 public:
  DEVICE Scaling(const Arguments& arguments, Word channel, int valid)
      : scale_(LoadRun<Element::kFloat, Length, Whole>(arguments.scale, channel, valid)),
        bias_(LoadRun<Element::kFloat, Length, Whole>(arguments.bias, channel, valid)) {}

  DEVICE void Apply(const Run<Element::kSum, Length>& sums, float (&values)[Length]) const {
    UNROLLED for (int i = 0; i < Length; ++i) {
      const float scale = __uint_as_float(scale_.words[i]), bias = __uint_as_float(bias_.words[i]);
      values[i] = ValueAt<Element::kSum>(sums, i) * scale + bias;
    }
  }

 private:
  Run<Element::kFloat, Length> scale_, bias_;
};

}  // namespace fusewright
