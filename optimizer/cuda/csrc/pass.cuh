// An epilogue as a pass over memory: what the fused kernel saves, and is timed against.
#pragma once

#include "epilogue.cuh"

namespace fusewright {

// A thread takes one chunk of the input, which holds sums, or the floats of an earlier pass.
template <Element Input, typename Epilogue>
DEVICE void Pass(const Arguments& arguments) {
  constexpr int kLength = kChunkBytes / kBytesOf<Input>;
  constexpr bool kWhole = Epilogue::kWholeRuns;
  const Word runs_in_row = (arguments.outputs + kLength - 1) / kLength;
  const Word run = blockIdx.x * blockDim.x + threadIdx.x;
  const Word row = run / runs_in_row, channel = run % runs_in_row * kLength;
  if (row >= static_cast<Word>(arguments.rows)) return;

  const Word first = row * arguments.outputs + channel;
  const int valid = arguments.outputs - channel;
  const auto input = LoadRun<Input, kLength, kWhole>(arguments.input, first, valid);
  const auto operand = LoadRun<Epilogue::kOperand, kLength, kWhole>(
      arguments.operand, row * arguments.operand_stride + channel, valid);
  float values[kLength];
  if constexpr (Input == Element::kSum) {
    Scaling<kLength, kWhole>(arguments, channel, valid).Apply(input, values);
  } else {
    UNROLLED for (int i = 0; i < kLength; ++i) values[i] = ValueAt<Input>(input, i);
  }
  StoreRun<Epilogue::kOutput, kLength, kWhole>(Epilogue::Finish(values, operand, arguments),
                                               arguments.output, first, valid);
}

}  // namespace fusewright
