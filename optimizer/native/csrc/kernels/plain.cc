// The microkernels in plain C++: they run on any CPU, and every other set must match their bits.
#include <cstring>

#include "kernels/buffer.h"
#include "kernels/microkernel.h"
#include "kernels/rounding.h"

namespace fusewright {
namespace {

float Apply(const Step& step, float value, const uint8_t* operand, size_t index) {
  switch (step.kind) {
    case Step::Kind::kClip:
      value = value > step.clip.low ? value : step.clip.low;
      return value < step.clip.high ? value : step.clip.high;
    case Step::Kind::kAdd:
      return value + (operand[index] - step.operand.zero_point) * step.operand.scale;
    case Step::Kind::kLeakyRelu:
      return value < 0 ? value * step.slope : value;
  }
  return value;
}

template <typename T>
void FinishRow(const T* sums, const Epilogue& epilogue, const Target& target, size_t row) {
  for (size_t column = 0; column < kPanelWidth; ++column) {
    const size_t channel = target.channel + column;
    const size_t index = row * target.stride + column;
    float value =
        static_cast<float>(sums[column]) * epilogue.scale[channel] + epilogue.bias[channel];
    for (size_t step = 0; step < epilogue.step_count; ++step) {
      value = Apply(epilogue.steps[step], value, target.operand, index);
    }
    if (epilogue.type == OutputType::kFloat) {
      static_cast<float*>(target.output)[index] = value;
    } else {
      static_cast<uint8_t*>(target.output)[index] = RoundToUint8(value, epilogue.zero_point);
    }
  }
}

}  // namespace

// Depth first, so that the channels of one input byte lie side by side for the vectorizer.
void PackPlain(const int8_t* weights, size_t depth, Buffer& packed) {
  auto* panel = static_cast<int8_t*>(Extend(packed, depth * kPanelWidth));
  for (size_t k = 0; k < depth; ++k) {
    for (size_t column = 0; column < kPanelWidth; ++column) *panel++ = weights[column * depth + k];
  }
}

void MultiplyPlain(const Rows& input, const void* panel, const int32_t* initial,
                   const Epilogue& epilogue, const Target& target) {
  for (size_t row = 0; row < target.rows; ++row) {
    const uint8_t* bytes = input.data + row * input.stride;
    const auto* weights = static_cast<const int8_t*>(panel);
    int32_t sums[kPanelWidth];
    std::memcpy(sums, initial, sizeof sums);
    for (size_t k = 0; k < input.depth; ++k, weights += kPanelWidth) {
      // Left as a loop, this is what gets vectorized, and not the loop around it.
#pragma GCC unroll 1
      for (size_t column = 0; column < kPanelWidth; ++column) {
        sums[column] += static_cast<int16_t>(bytes[k] * weights[column]);
      }
    }
    if (epilogue.type == OutputType::kSums) {
      std::memcpy(static_cast<int32_t*>(target.output) + row * target.stride, sums, sizeof sums);
    } else {
      FinishRow(sums, epilogue, target, row);
    }
  }
}

void FinishPlain(const void* values, size_t stride, bool are_sums, const Epilogue& epilogue,
                 const Target& target) {
  for (size_t row = 0; row < target.rows; ++row) {
    if (are_sums) {
      FinishRow(static_cast<const int32_t*>(values) + row * stride, epilogue, target, row);
    } else {
      FinishRow(static_cast<const float*>(values) + row * stride, epilogue, target, row);
    }
  }
}

}  // namespace fusewright
