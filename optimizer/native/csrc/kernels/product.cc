#include "kernels/product.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>

namespace fusewright {
namespace {

// A block of rows stays in cache while every panel passes over it. A multiple of the tile heights.
constexpr size_t kBlockRows = 48;
// The last block takes up a short remainder, which alone would not repay reading the weights.
constexpr size_t kMaxBlockRows = kBlockRows + kBlockRows / 2;
// Panels go to threads in fours, so that two threads seldom write to one cache line.
constexpr size_t kPanelsPerLine = 4;
static_assert(kPanelsPerLine % kMaxPanels == 0);
// The runtime does not say how many threads it has. This many tasks balance the usual counts,
constexpr size_t kWantedTasks = 32;
// but a task of fewer multiplies than this, some 5 microseconds, is not worth handing over.
constexpr size_t kMinTaskWork = 1 << 19;

struct Range {
  size_t first, count;
};

size_t BlockCount(size_t rows) {
  return rows == 0 ? 0 : std::max<size_t>(1, (rows + kBlockRows / 2) / kBlockRows);
}

Range BlockRows(size_t block, size_t rows) {
  const size_t first = block * kBlockRows;
  return {first, block + 1 == BlockCount(rows) ? rows - first : kBlockRows};
}

// One of `parts` nearly equal parts of `total`.
Range Share(size_t part, size_t parts, size_t total) {
  const size_t first = part * total / parts;
  return {first, (part + 1) * total / parts - first};
}

void CopyRows(void* to, size_t to_stride, const void* from, size_t from_stride, size_t rows,
              size_t bytes) {
  for (size_t row = 0; row < rows; ++row) {
    std::memcpy(static_cast<char*>(to) + row * to_stride,
                static_cast<const char*>(from) + row * from_stride, bytes);
  }
}

// Calls `kernel` with its target. Where the last panel is narrow, it gets whole ones on the stack.
template <typename Microkernel>
void WithTarget(const Destination& destination, OutputType type, Range rows, Range channels,
                Microkernel kernel) {
  const size_t element = type == OutputType::kUint8 ? 1 : 4;
  const size_t stride = destination.channels, start = rows.first * stride + channels.first;
  void* output = static_cast<char*>(destination.output) + start * element;
  const uint8_t* operand = destination.operand ? destination.operand + start : nullptr;
  const size_t panels = DivideUp(channels.count, kPanelWidth), width = panels * kPanelWidth;
  if (channels.count == width) {
    return kernel(Target{output, operand, stride, rows.count, channels.first, panels});
  }

  constexpr size_t kRoom = kMaxBlockRows * kMaxPanels * kPanelWidth;
  alignas(CacheLine) char wide_output[kRoom * sizeof(float)];
  uint8_t wide_operand[kRoom];
  if (operand) {
    std::memset(wide_operand, 0, rows.count * width);
    CopyRows(wide_operand, width, operand, stride, rows.count, channels.count);
  }
  kernel(Target{wide_output, wide_operand, width, rows.count, channels.first, panels});
  CopyRows(output, stride * element, wide_output, width * element, rows.count,
           channels.count * element);
}

// A thread's last gathered block, which its next task often needs again for other panels.
class GatheredBlock {
 public:
  const Rows& Get(const Patches& patches, uint64_t run, size_t group, Range rows) {
    if (run != run_ || group != group_ || rows.first != first_) {
      run_ = 0;  // Gather may throw.
      rows_ = patches.Gather(group, rows.first, rows.count, scratch_);
      run_ = run;
      group_ = group;
      first_ = rows.first;
    }
    return rows_;
  }

 private:
  uint64_t run_ = 0;
  size_t group_ = 0, first_ = 0;
  Rows rows_{};
  Buffer scratch_;
};

}  // namespace

Product::Product(const InstructionSet& set, size_t channels, size_t depth, size_t groups,
                 uint8_t input_zero_point, const ReadChannel& read)
    : set_(set), initial_(channels + kPanelWidth) {
  const size_t group_width = channels / groups, padded_depth = RoundUp(depth, kQuad);
  std::vector<int8_t> weights;
  for (size_t channel = 0; channel < channels; channel += spans_.back().width) {
    const size_t width =
        std::min(set.panels_at_once * kPanelWidth, group_width - channel % group_width);
    spans_.push_back({packed_.size(), channel / group_width, channel, width});
    weights.assign(RoundUp(width, kPanelWidth) * padded_depth, 0);
    for (size_t column = 0; column < width; ++column) {
      int8_t* row = &weights[column * padded_depth];
      read(channel + column, row);
      initial_[channel + column] =
          (set.input_shift - input_zero_point) * std::accumulate(row, row + depth, 0);
    }
    for (size_t column = 0; column < width; column += kPanelWidth) {
      set.pack(&weights[column * padded_depth], padded_depth, packed_);
    }
  }
  packed_.shrink_to_fit();
}

void Product::Run(const Patches& patches, const Epilogue& epilogue, const Destination& destination,
                  const ParallelFor& parallel_for) const {
  static std::atomic<uint64_t> runs_started{0};
  const uint64_t run = ++runs_started;
  const size_t blocks = BlockCount(destination.rows);
  if (blocks == 0) return;

  // Rows are shared out first, and panels as well only where rows are few.
  const size_t work = destination.rows * destination.channels * patches.Depth();
  const size_t tasks = std::clamp<size_t>(work / kMinTaskWork, 1, kWantedTasks);
  const size_t spans_per_line = kPanelsPerLine / set_.panels_at_once;
  const size_t lines = DivideUp(spans_.size(), spans_per_line);
  const size_t row_parts = std::min(blocks, tasks);
  const size_t panel_parts = std::min(lines, tasks / row_parts);

  parallel_for(row_parts * panel_parts, [&](size_t task) {
    thread_local GatheredBlock gathered;
    const Range my_blocks = Share(task / panel_parts, row_parts, blocks);
    const Range my_lines = Share(task % panel_parts, panel_parts, lines);
    const size_t end = std::min(spans_.size(), (my_lines.first + my_lines.count) * spans_per_line);
    for (size_t block = 0; block < my_blocks.count; ++block) {
      const Range rows = BlockRows(my_blocks.first + block, destination.rows);
      for (size_t index = my_lines.first * spans_per_line; index < end; ++index) {
        const Span& span = spans_[index];
        const Rows& input = gathered.Get(patches, run, span.group, rows);
        WithTarget(destination, epilogue.type, rows, {span.channel, span.width},
                   [&](const Target& target) {
                     set_.multiply(input, &packed_[span.start], &initial_[span.channel], epilogue,
                                   target);
                   });
      }
    }
  });
}

void RunEpilogue(const InstructionSet& set, const void* values, bool are_sums,
                 const Epilogue& epilogue, const Destination& destination,
                 const ParallelFor& parallel_for) {
  constexpr size_t kElement = sizeof(float);
  const size_t channels = destination.channels;
  parallel_for(BlockCount(destination.rows), [&](size_t block) {
    const Range rows = BlockRows(block, destination.rows);
    for (size_t channel = 0; channel < channels; channel += kPanelWidth) {
      const size_t width = std::min(kPanelWidth, channels - channel);
      const char* from =
          static_cast<const char*>(values) + (rows.first * channels + channel) * kElement;
      WithTarget(destination, epilogue.type, rows, {channel, width}, [&](const Target& target) {
        if (width == kPanelWidth) return set.finish(from, channels, are_sums, epilogue, target);
        alignas(CacheLine) char wide[kMaxBlockRows * kPanelWidth * kElement] = {};
        CopyRows(wide, kPanelWidth * kElement, from, channels * kElement, rows.count,
                 width * kElement);
        set.finish(wide, kPanelWidth, are_sums, epilogue, target);
      });
    }
  });
}

}  // namespace fusewright
