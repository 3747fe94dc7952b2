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
// A quad is four bytes of a row: four levels, two int16 or one float. Microkernels read whole
// quads, so a row is readable up to the next multiple.
inline constexpr size_t kQuad = 4;

enum class Element { kLevel, kFloat, kSum };

// ../../bodies/ says what each kind computes from its arguments.
struct Step {
  enum class Kind { kClip, kLeakyRelu, kAffine, kAdd, kMultiply, kHardGate, kCurve, kGate } kind;
  float arguments[8];
};

// How one row of the input was quantized, where each has its own scale.
struct RowGrid {
  float scale;
  int32_t zero_point;
};

// Turns sums into outputs: sum * scale + bias, the steps in order, and for levels rounding to
// even, the zero point and saturation. Each float operation rounds once, on every instruction set.
struct Epilogue {
  const float* scale;  // By channel, and readable for a whole panel from any channel on.
  const float* bias;
  const Step* steps;
  size_t step_count;
  Element type;
  uint8_t zero_point;
  const int32_t* weight_sums = nullptr;  // Like the scale; only for rows with grids.
};

// The second tensor of an elementwise step.
struct Operand {
  const void* data = nullptr;
  Element type = Element::kLevel;
  size_t stride = 0;  // In elements; 0 repeats one row.
};

// Some adjacent panels' columns of some rows of the output.
struct Target {
  void* output;
  size_t stride;  // In elements.
  Operand operand;
  const RowGrid* grids;  // Null unless each row has its own.
  size_t rows;
  size_t channel;  // The first one.
  size_t panels;
};

struct Rows {
  const uint8_t* data;
  size_t stride;  // In bytes, as is the depth.
  size_t depth;
};

// Multiplies rows by panels packed one after another, from `initial` sums, and runs the epilogue.
using Multiply = void(const Rows& input, const void* panels, const int32_t* initial,
                      const Epilogue& epilogue, const Target& target);

// Winograd's F(4x4, 3x3) makes 4x4 outputs from 6x6 inputs, with one product for each position.
inline constexpr size_t kWinogradOutputs = 4, kWinogradInputs = 6;
inline constexpr size_t kWinogradPositions = kWinogradInputs * kWinogradInputs;

// Multiplies `count` rows of int16 by one panel of them, modulo 2^32. Rows of sums lie
// kWinogradPositions panels apart.
using MultiplyPairs = void(const Rows& input, size_t count, const void* panel, uint32_t* sums);

// All that is written once and compiled for each width of vector: see vector_kernels.h.
struct VectorKernels {
  Multiply* multiply_floats;
  // The epilogue alone, on one panel of stored values whose rows are `stride` elements apart.
  void (*finish)(const void* values, Element type, size_t stride, const Epilogue&, const Target&);

  void (*transform_input)(const uint8_t* const* pixels, size_t channels, uint8_t zero_point,
                          int16_t* positions, size_t stride);
  void (*transform_output)(const uint32_t* positions, int32_t* sums, size_t line_stride);

  void (*widen_panel)(const uint8_t* levels, size_t stride, size_t pixels, uint8_t zero_point,
                      float* panel);
  void (*convolve_line)(const float* const* taps, size_t tap_count, size_t step,
                        const float* weights, const Epilogue&, const Target&);

  void (*average_columns)(const uint16_t* first, size_t stride, size_t taps, size_t count,
                          int32_t offset, float scale, uint8_t zero_point, uint8_t* levels);
  void (*quantize)(const float* values, size_t count, float scale, uint8_t zero_point,
                   uint8_t* levels);
  void (*interleave_three)(const uint8_t* planes, size_t stride, size_t count, uint8_t* pixels);
  RowGrid (*quantize_row)(const float* row, size_t count, const float* shift, const float* factor,
                          float* scratch, uint8_t* levels);
  void (*normalize_row)(const float* row, size_t count, const float* scale, const float* bias,
                        float epsilon, float* output);
  void (*softmax_row)(float* row, size_t count, const float* mask);
};

}  // namespace fusewright
