#include "kernels/patches.h"

#include "kernels/destination.h"

namespace fusewright {
namespace {

// The most that GatherNarrow moves at once, and so the most that it writes past a patch.
constexpr size_t kNarrowLine = 48;

void GatherPatch(const Patches& patches, const uint8_t* image, int64_t top, int64_t left,
                 uint8_t* to) {
  const Axis y = patches.y, x = patches.x;
  const size_t pixel = patches.pixel_bytes;
  const bool lines_are_whole =
      patches.groups == 1 && x.dilation == 1 && left >= 0 && left + x.kernel <= x.input;
  const int64_t pieces = lines_are_whole ? 1 : x.kernel;
  const size_t size = lines_are_whole ? x.kernel * pixel : pixel / patches.groups;
  for (int64_t i = 0; i < y.kernel; ++i) {
    for (int64_t j = 0; j < pieces; ++j, to += size) {
      const int64_t line = top + i * y.dilation, column = left + j * x.dilation;
      if (y.Contains(line) && x.Contains(column)) {
        CopyFew(to, image + (line * x.input + column) * pixel, size);
      } else {
        std::memset(to, patches.padding, size);
      }
    }
  }
}

// The stem's gather. A line of its window is 9 or 21 bytes, and gets one move of a fixed size,
// whose excess the next line overwrites.
template <size_t Move>
void GatherNarrow(const Patches& patches, const uint8_t* from, size_t count, uint8_t* to,
                  size_t stride) {
  const size_t size = patches.x.kernel * patches.pixel_bytes, lines = patches.y.kernel;
  const size_t across = patches.x.stride * patches.pixel_bytes;
  const size_t down = patches.y.dilation * patches.x.input * patches.pixel_bytes;
  for (; count > 0; --count, from += across, to += stride) {
    for (size_t i = 0; i < lines; ++i) std::memcpy(to + i * size, from + i * down, Move);
  }
}

// How many patches from here on GatherNarrow can take: they must lie inside the image, and what it
// reads too much must be there.
int64_t NarrowPatches(const Patches& patches, int64_t top, int64_t left) {
  const Axis y = patches.y, x = patches.x;
  const int64_t pixel = patches.pixel_bytes, bottom = top + (y.kernel - 1) * y.dilation;
  const bool is_narrow = x.kernel * patches.pixel_bytes <= kNarrowLine;
  if (!is_narrow || patches.groups != 1 || x.dilation != 1 || top < 0 || left < 0) return 0;
  const int64_t readable = (y.input - bottom) * x.input - DivideUp(kNarrowLine, pixel);
  const int64_t last_left = std::min(x.input - x.kernel, readable);
  return bottom < y.input && left <= last_left ? (last_left - left) / x.stride + 1 : 0;
}

}  // namespace

Rows Patches::Gather(size_t group, size_t first, size_t count, Buffer& scratch) const {
  const size_t depth = Depth();
  const uint8_t* start = images + group * (pixel_bytes / groups);
  if (y.IsPointwise() && x.IsPointwise() && depth % kQuad == 0) {
    return {start + first * pixel_bytes, pixel_bytes, depth};
  }

  const size_t stride = RoundUp(depth, 16), line_bytes = x.kernel * pixel_bytes;
  uint8_t* const rows = Reserve<uint8_t>(scratch, count * stride + kNarrowLine);
  const auto gather_narrow = line_bytes <= 16   ? GatherNarrow<16>
                             : line_bytes <= 32 ? GatherNarrow<32>
                                                : GatherNarrow<kNarrowLine>;
  int64_t column = first % x.output, line = first / x.output % y.output;
  const size_t image_size = y.input * x.input * pixel_bytes;
  const uint8_t* image = start + first / x.output / y.output * image_size;
  for (size_t row = 0; row < count;) {
    const int64_t top = y.Start(line), left = x.Start(column);
    int64_t taken = std::min<int64_t>(NarrowPatches(*this, top, left), count - row);
    if (taken > 0) {
      const uint8_t* from = image + (top * x.input + left) * pixel_bytes;
      gather_narrow(*this, from, taken, rows + row * stride, stride);
    } else {
      GatherPatch(*this, image, top, left, rows + row * stride);
      taken = 1;
    }
    row += taken;
    if ((column += taken) < x.output) continue;
    column = 0;
    if (++line < y.output) continue;
    line = 0;
    image += image_size;
  }
  return {rows, stride, depth};
}

}  // namespace fusewright
