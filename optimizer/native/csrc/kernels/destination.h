// A whole output, and the part of it that a microkernel writes.
#pragma once

#include <cstring>
#include <type_traits>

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

// Strides and sizes are in bytes. For a few, two overlapping moves beat a call to memcpy.
inline void CopyRows(void* to, size_t to_stride, const void* from, size_t from_stride, size_t rows,
                     size_t size) {
  const auto each_row = [=](auto copy) {
    for (size_t row = 0; row < rows; ++row) {
      copy(static_cast<char*>(to) + row * to_stride,
           static_cast<const char*>(from) + row * from_stride);
    }
  };
  const auto both_ends = [=](auto piece) {
    each_row([=](char* target, const char* source) {
      std::memcpy(target, source, piece);
      std::memcpy(target + size - piece, source + size - piece, piece);
    });
  };
  if (size > 32 && size <= 64) return both_ends(std::integral_constant<size_t, 32>());
  if (size > 16 && size <= 32) return both_ends(std::integral_constant<size_t, 16>());
  if (size > 8 && size <= 16) return both_ends(std::integral_constant<size_t, 8>());
  if (size > 4 && size <= 8) return both_ends(std::integral_constant<size_t, 4>());
  if (size > 1 && size <= 4) return both_ends(std::integral_constant<size_t, 2>());
  each_row([=](char* target, const char* source) { std::memcpy(target, source, size); });
}

// Calls `kernel` with its target. In place of a narrow panel, it gets a whole one in scratch
// memory.
template <typename Microkernel>
void WithTarget(const Destination& destination, Element type, Range rows, Range channels,
                Microkernel kernel) {
  const size_t size = SizeOf(type), stride = destination.channels;
  void* output =
      static_cast<uint8_t*>(destination.output) + (rows.first * stride + channels.first) * size;
  Operand operand = destination.operand;
  const size_t operand_size = SizeOf(operand.type);
  if (operand.data) {
    operand.data = static_cast<const uint8_t*>(operand.data) +
                   (rows.first * operand.stride + channels.first) * operand_size;
  }
  const RowGrid* grids = destination.grids ? destination.grids + rows.first : nullptr;
  if (channels.count >= kPanelWidth) {
    return kernel(Target{output, stride, operand, grids, rows.count, channels.first,
                         channels.count / kPanelWidth});
  }

  thread_local Buffer scratch;
  float* wide_output = Reserve<float>(scratch, 2 * rows.count * kPanelWidth);
  if (operand.data) {
    float* wide_operand = wide_output + rows.count * kPanelWidth;
    CopyRows(wide_operand, kPanelWidth * operand_size, operand.data, operand.stride * operand_size,
             rows.count, channels.count * operand_size);
    operand = {wide_operand, operand.type, kPanelWidth};
  }
  kernel(Target{wide_output, kPanelWidth, operand, grids, rows.count, channels.first, 1});
  CopyRows(output, stride * size, wide_output, kPanelWidth * size, rows.count,
           channels.count * size);
}

}  // namespace fusewright
