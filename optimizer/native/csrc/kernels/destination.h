// A whole output, and the part of it that a microkernel writes.
#pragma once

#include <cstring>

#include "kernels/copy.h"
#include "kernels/schedule.h"

namespace fusewright {

constexpr size_t SizeOf(Element type) { return type == Element::kLevel ? 1 : 4; }

// One row for each pixel. It may not overlap an input, since some channels are computed twice.
struct Destination {
  void* output;
  size_t rows;
  size_t channels;
  Operand operand = {};
  const RowGrid* grids = nullptr;  // Only Product takes these.

  // Some of its rows. `type` is the output's.
  Destination Part(Element type, Range some) const {
    const auto* second = static_cast<const uint8_t*>(operand.data);
    if (second) second += some.first * operand.stride * SizeOf(operand.type);
    return {static_cast<uint8_t*>(output) + some.first * channels * SizeOf(type),
            some.count,
            channels,
            {second, operand.type, operand.stride},
            grids ? grids + some.first : nullptr};
  }
};

// Calls `kernel` with its target. In place of a narrow panel, it gets a whole one in scratch
// memory.
template <typename Microkernel>
void WithTarget(const Destination& destination, Element type, Range rows, Range channels,
                Microkernel kernel) {
  const Destination part = destination.Part(type, rows);
  const Operand& operand = part.operand;
  const size_t size = SizeOf(type), operand_size = SizeOf(operand.type), stride = part.channels;
  void* output = static_cast<uint8_t*>(part.output) + channels.first * size;
  const auto* second = static_cast<const uint8_t*>(operand.data);
  if (second) second += channels.first * operand_size;
  const RowGrid* grids = part.grids;
  if (channels.count >= kPanelWidth) {
    return kernel(Target{output,
                         stride,
                         {second, operand.type, operand.stride},
                         grids,
                         rows.count,
                         channels.first,
                         channels.count / kPanelWidth});
  }

  thread_local Buffer scratch;
  float* wide_output = Reserve<float>(scratch, 2 * rows.count * kPanelWidth);
  float* wide_operand = wide_output + rows.count * kPanelWidth;
  if (second) {
    CopyRows(wide_operand, kPanelWidth * operand_size, second, operand.stride * operand_size,
             rows.count, channels.count * operand_size);
  }
  kernel(Target{wide_output,
                kPanelWidth,
                {wide_operand, operand.type, kPanelWidth},
                grids,
                rows.count,
                channels.first,
                1});
  CopyRows(output, stride * size, wide_output, kPanelWidth * size, rows.count,
           channels.count * size);
}

}  // namespace fusewright
