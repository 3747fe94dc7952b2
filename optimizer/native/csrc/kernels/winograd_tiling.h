// Cuts the output of a dense 3x3 Conv into square tiles, and moves data in and out of them.
#pragma once

#include "kernels/destination.h"
#include "kernels/patches.h"
#include "kernels/scratch.h"

namespace fusewright {

template <int64_t Outputs>
class Tiling {
 public:
  static constexpr int64_t kInputs = Outputs + 2;

  Tiling(const VectorKernels& kernels, const Patches& patches)
      : kernels_(kernels),
        patches_(patches),
        down_(DivideUp(patches.y.output, Outputs)),
        across_(DivideUp(patches.x.output, Outputs)) {}

  size_t Count() const { return patches_.batch * down_ * across_; }

  // Calls visit(first pixel, line stride) for each tile's input. One that hangs over the image's
  // edge is copied into a padded one first.
  template <typename Visit>
  void ForEachInput(Range tiles, Visit visit) const {
    const Axis y = patches_.y, x = patches_.x;
    const int64_t pixel = patches_.pixel_bytes;
    Scratch scratch;
    uint8_t* padded = scratch.Take<uint8_t>(kInputs * kInputs * pixel);
    ForEachRun(tiles, tiles.count, [&](size_t image, int64_t line, int64_t column, size_t count) {
      const int64_t top = y.Start(line), above = std::max<int64_t>(-top, 0);
      const int64_t lines = std::min(y.input - top, kInputs) - above;
      for (int64_t left = x.Start(column); count > 0; --count, left += Outputs) {
        const int64_t before = std::max<int64_t>(-left, 0);
        const int64_t columns = std::min(x.input - left, kInputs) - before;
        const size_t first = ((image * y.input + top + above) * x.input + left + before) * pixel;
        if (lines == kInputs && columns == kInputs) {
          visit(patches_.images + first, x.input * pixel);
          continue;
        }
        std::memset(padded, patches_.padding, kInputs * kInputs * pixel);
        if (lines > 0 && columns > 0) {
          kernels_.copy_rows(padded + (above * kInputs + before) * pixel, kInputs * pixel,
                             patches_.images + first, x.input * pixel, lines, columns * pixel);
        }
        visit(padded, kInputs * pixel);
      }
    });
  }

  // Calls write(index among the tiles, first pixel, line stride) for each tile's output, of `type`.
  // Tiles that lie side by side give some lines, on which the epilogue runs while they are in L1.
  template <typename Value, typename Write>
  void Finish(Range tiles, Range channels, Element type, const Epilogue& epilogue,
              const Destination& destination, Write write) const {
    constexpr size_t kLineRoom = 12 * kMaxPanels * kPanelWidth, kStride = kLineRoom + kPanelWidth;
    alignas(CacheLine) Value values[Outputs * kStride];
    const size_t tile_width = Outputs * channels.count;
    const int64_t height = patches_.y.output, width = patches_.x.output;
    size_t index = 0;
    const auto finish = [&](size_t image, int64_t top, int64_t left, size_t count) {
      for (size_t i = 0; i < count; ++i) write(index++, values + i * tile_width, kStride);
      const size_t pixels = std::min<size_t>(count * Outputs, width - left);
      for (int64_t i = 0; i < std::min(Outputs, height - top); ++i) {
        const Range rows{(image * height + top + i) * width + left, pixels};
        WithTarget(destination, epilogue.type, rows, channels, [&](const Target& target) {
          kernels_.finish(values + i * kStride, type, channels.count, epilogue, target);
        });
      }
    };
    ForEachRun(tiles, kLineRoom / tile_width, finish);
  }

 private:
  // Calls visit(image, line, column, count) for up to `most` tiles that lie side by side.
  template <typename Visit>
  void ForEachRun(Range tiles, size_t most, Visit visit) const {
    size_t image = tiles.first / across_ / down_;
    size_t line = tiles.first / across_ % down_, column = tiles.first % across_;
    for (size_t left = tiles.count, count; left > 0; left -= count) {
      count = std::min({left, across_ - column, most});
      visit(image, line * Outputs, column * Outputs, count);
      if ((column += count) < across_) continue;
      column = 0;
      if (++line < down_) continue;
      line = 0;
      ++image;
    }
  }

  const VectorKernels& kernels_;
  const Patches& patches_;
  size_t down_, across_;
};

}  // namespace fusewright
