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

inline constexpr Epilogue kBareSums{nullptr, nullptr, nullptr, 0, Element::kSum, 0};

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
// Products of floats and of int16 start from 0, and the latter wrap around at 2^32.
using Multiply = void(const Rows& input, const void* panels, const int32_t* initial,
                      const Epilogue& epilogue, const Target& target);

// Winograd's F(4x4, 3x3) makes 4x4 outputs from 6x6 inputs, with one product for each position.
inline constexpr size_t kWinogradOutputs = 4, kWinogradInputs = 6;
inline constexpr size_t kWinogradPositions = kWinogradInputs * kWinogradInputs;

// F(2x2, 3x3), which makes 2x2 outputs from 4x4 inputs.
inline constexpr size_t kByteWinogradPositions = 16;

// From one tile's products to the next. An odd number of cache lines spreads them over the cache.
static constexpr size_t WinogradTileStride(size_t channels) {
  return kWinogradPositions * channels + kPanelWidth;
}

// Adjacent windows along one axis, each tap of which is `width` elements. Strides are in elements.
struct Windows {
  size_t count, stride;
  size_t taps, tap_stride;
  size_t width;
};

// Up to four lines of levels, each of which becomes one byte of a line of quads.
struct Stacking {
  struct {
    const uint8_t* levels;
    int shift;  // In bits.
  } lines[kQuad];
  size_t count;
  uint32_t rest;     // The bytes that no line gives.
  uint32_t padding;  // A quad to the side of the lines.
};

// Where each tap's input lies for one pixel. That of the next lies `step` elements on.
struct Taps {
  const size_t* offsets;
  size_t count, step;
};

// For CPUs that add four products of bytes at once: see byte_depthwise.h.
struct ByteKernels {
  // Padding comes before and after the `count` quads. It may write up to a panel more.
  void (*stack_lines)(const Stacking&, size_t before, size_t count, size_t after, uint32_t* quads);
  void (*convolve_stacks)(const uint32_t* stacks, const Taps&, const void* weights,
                          const int32_t* initial, const Epilogue&, const Target&);
};

// Under this, a largest magnitude counts as this, so that its inverse is finite.
inline constexpr float kSmallestPeak = 1e-30f;

struct FloatRows {
  const float* data;
  size_t stride;  // In elements.
  size_t count, width;
};

// How many pairs of int16 hold so many elements: see attention_rows.h.
static constexpr size_t PairCount(size_t elements) {
  return (elements + 2 * kPanelWidth - 1) / (2 * kPanelWidth) * kPanelWidth;
}

// Rows that are as many and as wide as the mask's, and have room up to the next whole panel.
struct Scores {
  void* data;
  size_t stride;   // In elements.
  FloatRows mask;  // Its data may be null.
};

struct AttentionKernels {
  void (*transpose_panel)(const Rows&, size_t count, void* panel);
  void (*softmax)(const Scores&, float* scratch);

  void (*find_peaks)(const FloatRows&, float* peaks);
  void (*pair_columns)(const FloatRows&, const float* factors, uint32_t* pairs);
  void (*pair_rows)(const FloatRows&, const float* factors, uint32_t* panels);
  void (*softmax_pairs)(const Scores&, float scale, float most, uint32_t* pairs, float* worth);
  void (*scale_sums)(const int32_t* sums, size_t count, float scale, const float* scales,
                     float* output);
};

// All that is written once and compiled for each width of vector: see vector_kernels.h.
struct VectorKernels {
  size_t panels_at_once;  // The most that any microkernel takes. It divides kMaxPanels.
  void (*copy_rows)(void* to, size_t to_stride, const void* from, size_t from_stride, size_t rows,
                    size_t size);
  Multiply* multiply_floats;
  // The epilogue alone, on stored values whose rows are `stride` elements apart.
  void (*finish)(const void* values, Element type, size_t stride, const Epilogue&, const Target&);

  void (*transform_input)(const uint8_t* corner, size_t line_stride, size_t channels,
                          uint8_t zero_point, int16_t* positions, size_t stride);
  void (*transform_output)(const uint32_t* positions, size_t channels, int32_t* sums,
                           size_t line_stride);
  void (*spread_bytes)(const uint8_t* corner, size_t line_stride, size_t channels,
                       uint8_t zero_point, int16_t* wide, uint8_t* levels, size_t stride,
                       float* steps);
  void (*collect_floats)(const int32_t* sums, size_t channels, const float* input_steps,
                         const float* weight_steps, float* output, size_t line_stride);

  void (*widen_panel)(const uint8_t* levels, size_t stride, size_t pixels, uint8_t zero_point,
                      float* panel);
  void (*convolve_line)(const float* const* taps, size_t tap_count, size_t step,
                        const float* weights, const Epilogue&, const Target&);

  void (*fold_largest)(const uint8_t* levels, Windows, uint8_t* largest);
  void (*fold_sums)(const uint8_t* levels, Windows, uint16_t* sums);
  void (*fold_means)(const uint16_t* sums, Windows, int32_t offset, float scale, uint8_t zero_point,
                     uint8_t* levels);

  void (*quantize)(const float* values, size_t count, float scale, uint8_t zero_point,
                   uint8_t* levels);
  void (*interleave_three)(const uint8_t* planes, size_t stride, size_t count, uint8_t* pixels);
  void (*quantize_rows)(const FloatRows&, const float* shift, const float* factor, float* scratch,
                        uint8_t* levels, RowGrid* grids);
  float (*round_to_shorts)(const FloatRows&, float levels, int16_t* shorts);
  void (*normalize_row)(const float* row, size_t count, const float* scale, const float* bias,
                        float epsilon, float* output);
  void (*squash)(const float* addends, float gain, size_t count, float* values);

  AttentionKernels attention;
};

}  // namespace fusewright
