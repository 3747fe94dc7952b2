// A whole output, and the part of it that a microkernel writes.
#pragma once

#include <cstring>

#include "kernels/copy.h"
#include "kernels/schedule.h"

namespace fusewright {

// One row for each pixel. It may not overlap an input, since some channels are computed twice.
struct Destination {
  void* output;
  size_t rows;
  size_t channels;
  Operand operand = {};
  const RowGrid* grids = nullptr;  // Only Product takes these.
};

constexpr size_t SizeOf(Element type) { return type == Element::kLevel ? 1 : 4; }

// Calls `kernel` with its target. In place of a narrow panel, it gets a whole one in scratch
// memory.
template <typename Microkernel>
void WithTarget(const Destination& destination, Element type, Range rows, Range channels,
                Microkernel kernel) {
  const size_t size = SizeOf(type), stride = destination.channels;
  void* output =
      static_cast<uint8_t*>(destination.output) + (rows.first * stride + channels.first) * size;
  const Operand& operand = destination.operand;
  const size_t operand_size = SizeOf(operand.type);
  const auto* second = static_cast<const uint8_t*>(operand.data);
  if (second) second += (rows.first * operand.stride + channels.first) * operand_size;
  const RowGrid* grids = destination.grids ? destination.grids + rows.first : nullptr;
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
