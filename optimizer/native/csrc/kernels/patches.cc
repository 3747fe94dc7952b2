#include "kernels/patches.h"

#include "kernels/destination.h"

namespace fusewright {
namespace {

// Copies the patches of some pixels along one output line. It takes one piece of the window for all
// of them at a time: a stem's pieces are only 9 or 21 bytes, and so need a move or two each.
class Gatherer {
 public:
  // `padding` holds one line of a window.
  Gatherer(const VectorKernels& kernels, const Patches& patches, const uint8_t* padding,
           size_t stride)
      : copy_(kernels.copy_rows),
        y_(patches.y),
        x_(patches.x),
        pixel_(patches.pixel_bytes),
        tap_(pixel_ / patches.groups),
        stride_(stride),
        inside_(x_.Inside(0, x_.Reach() - 1, x_.output)),
        padding_(padding) {}

  void Gather(const uint8_t* image, int64_t line, Range columns, uint8_t* to) const {
    const bool taps_touch = tap_ == pixel_ && x_.dilation == 1;
    for (int64_t i = 0; i < y_.kernel; ++i, to += x_.kernel * tap_) {
      const int64_t source = y_.Start(line) + i * y_.dilation;
      if (!y_.Contains(source)) {
        Pad(to, columns.count, x_.kernel);
      } else if (taps_touch) {
        CopyWholeLines(image + source * x_.input * pixel_, columns, to);
      } else {
        CopyEachTap(image + source * x_.input * pixel_, columns, to);
      }
    }
  }

 private:
  void Pad(uint8_t* to, size_t rows, size_t taps) const {
    if (rows > 0) copy_(to, stride_, padding_, 0, rows, taps * tap_);
  }

  void Copy(uint8_t* to, const uint8_t* line, int64_t column, size_t rows, size_t taps) const {
    if (rows > 0) copy_(to, stride_, line + column * pixel_, x_.stride * pixel_, rows, taps * tap_);
  }

  void CopyWholeLines(const uint8_t* line, Range columns, uint8_t* to) const {
    const Range whole = inside_.Within(columns);
    for (size_t column = columns.first; column < columns.end();) {
      const int64_t start = x_.Start(column);
      uint8_t* row = to + (column - columns.first) * stride_;
      if (column == whole.first && whole.count > 0) {
        Copy(row, line, start, whole.count, x_.kernel);
        column += whole.count;
        continue;
      }
      const int64_t first = std::max<int64_t>(start, 0),
                    end = std::min(start + x_.kernel, x_.input);
      Pad(row, 1, x_.kernel);
      if (first < end) Copy(row + (first - start) * tap_, line, first, 1, end - first);
      ++column;
    }
  }

  void CopyEachTap(const uint8_t* line, Range columns, uint8_t* to) const {
    for (int64_t j = 0, offset = 0; j < x_.kernel; ++j, offset += x_.dilation, to += tap_) {
      const Range inside = x_.Inside(offset, offset, x_.output).Within(columns);
      const size_t before = inside.first - columns.first;
      Pad(to, before, 1);
      Copy(to + before * stride_, line, x_.Start(inside.first) + offset, inside.count, 1);
      Pad(to + (before + inside.count) * stride_, columns.end() - inside.end(), 1);
    }
  }

  decltype(VectorKernels::copy_rows) copy_;
  Axis y_, x_;
  size_t pixel_, tap_, stride_;  // In bytes.
  Range inside_;
  const uint8_t* padding_;
};

}  // namespace

Rows Patches::Gather(const VectorKernels& kernels, size_t group, size_t first, size_t count,
                     Buffer& scratch) const {
  const size_t depth = Depth();
  const uint8_t* start = images + group * (pixel_bytes / groups);
  if (y.IsPointwise() && x.IsPointwise() && depth % kQuad == 0) {
    return {start + first * pixel_bytes, pixel_bytes, depth};
  }

  const size_t width = x.output, image_size = y.input * x.input * pixel_bytes;
  size_t column = first % width;
  int64_t line = first / width % y.output;
  const uint8_t* image = start + first / width / y.output * image_size;
  // Along one line, as in a sound, each patch is a stretch of the input.
  if (y.kernel == 1 && x.dilation == 1 && groups == 1 && depth % kQuad == 0 &&
      column + count <= width && y.Contains(y.Start(line)) && x.Start(column) >= 0 &&
      x.Start(column + count - 1) + x.kernel <= x.input) {
    const size_t pixel = y.Start(line) * x.input + x.Start(column);
    return {image + pixel * pixel_bytes, x.stride * pixel_bytes, depth};
  }

  const size_t stride = RoundUp(depth, 16);
  uint8_t* const rows = Reserve<uint8_t>(scratch, (count + 1) * stride);
  std::memset(rows + count * stride, padding, depth / y.kernel);
  const Gatherer gatherer(kernels, *this, rows + count * stride, stride);
  for (size_t row = 0; row < count;) {
    const size_t taken = std::min(width - column, count - row);
    gatherer.Gather(image, line, {column, taken}, rows + row * stride);
    row += taken;
    column = 0;
    if (++line < y.output) continue;
    line = 0;
    image += image_size;
  }
  return {rows, stride, depth};
}

}  // namespace fusewright
