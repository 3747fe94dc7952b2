// What the host gives a kernel. arguments.py has the same layouts, and each program asserts so.
#pragma once

namespace fusewright {

using Byte = unsigned char;
using Word = unsigned;

// What one instruction loads or stores, or several of the widest.
template <int Words>
struct alignas(Words < 4 ? 4 * Words : 16) Packed {
  Word words[Words];
};

using Chunk = Packed<4>;
constexpr int kChunkBytes = sizeof(Chunk);

// Where a place along the depth lies in a window: from its corner, in bytes and in pixels.
// In whole words, since unpacking a tap would wait for its load.
struct alignas(16) Tap {
  Word offset, down, right, unused;
};

constexpr int kMaxSteps = 8, kMaxStepArguments = 8;

// The layer is one product for each group: [rows, depth] times [depth, group_outputs].
struct Arguments {
  const void* input;
  const Chunk* weights;  // [group][slice][padded_outputs][kSliceBytes]
  const Tap* taps;
  const int* first_sums;  // For each output, -input_zero_point times the sum of its weights.
  const float* scale;
  const float* bias;
  const void* operand;
  void* output;

  int rows, slices, groups;
  int inputs, group_inputs;
  int outputs, group_outputs, padded_outputs;
  int height, width, output_height, output_width;
  int stride_down, stride_right, pad_top, pad_left;
  int operand_stride;  // From row to row: `outputs`, or 0 where all share one.
  int input_zero_point, output_zero_point;
  float steps[kMaxSteps][kMaxStepArguments];
};

}  // namespace fusewright
