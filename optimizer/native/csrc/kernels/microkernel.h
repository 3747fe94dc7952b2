// What a microkernel is given. Plain data and no inline code: files built with wider instruction
// flags include this, and the linker might keep their copy of an inline function for everyone.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fusewright {

// A panel is this many output channels. Microkernels only ever see whole panels.
inline constexpr size_t kPanelWidth = 16;
// The most panels that any microkernel multiplies at once.
inline constexpr size_t kMaxPanels = 4;
// Microkernels read input rows in whole quads, so a row is readable up to the next multiple.
inline constexpr size_t kQuad = 4;

enum class OutputType { kUint8, kFloat, kSums };

struct Step {
  enum class Kind { kClip, kAdd, kLeakyRelu } kind;
  union {
    struct {
      float low, high;
    } clip;
    struct {
      float scale, zero_point;
    } operand;
    float slope;
  };
};

// Turns sums into outputs: sum * scale + bias, the steps in order, and for uint8 rounding to
// even, the zero point and saturation. Each float operation rounds once, on every instruction set.
struct Epilogue {
  const float* scale;  // By channel, and readable for a whole panel from any channel on.
  const float* bias;
  const Step* steps;
  size_t step_count;
  OutputType type;
  uint8_t zero_point;
};

// Some adjacent panels' columns of some rows of the output.
struct Target {
  void* output;
  const uint8_t* operand;  // Laid out like the output; null where no step reads one.
  size_t stride;           // In elements.
  size_t rows;
  size_t channel;  // The first one.
  size_t panels;
};

struct Rows {
  const uint8_t* data;
  size_t stride;
  size_t depth;
};

// Multiplies rows by panels packed one after another, from `initial` sums, and runs the epilogue.
using Multiply = void(const Rows& input, const void* panels, const int32_t* initial,
                      const Epilogue& epilogue, const Target& target);

// Runs the epilogue alone on one panel of int32 sums or floats whose rows are `stride` elements
// apart.
using Finish = void(const void* values, size_t stride, bool are_sums, const Epilogue& epilogue,
                    const Target& target);

}  // namespace fusewright
