#include "kernels/patches.h"

#include "kernels/destination.h"

namespace fusewright {
namespace {

// Some patches along one output line. They are copied piece by piece, each piece for all of them:
// a stem's pieces are only 9 or 21 bytes, and so take a move or two and no decision.
void GatherAlongLine(const Patches& patches, const uint8_t* image, int64_t line, Range columns,
                     Range inside, uint8_t* to, size_t stride) {
  const Axis y = patches.y, x = patches.x;
  const size_t pixel = patches.pixel_bytes;
  const bool is_inside = columns.first >= inside.first && columns.end() <= inside.end();
  const bool lines_are_whole = is_inside && patches.groups == 1 && x.dilation == 1;
  const int64_t pieces = lines_are_whole ? 1 : x.kernel;
  const size_t size = lines_are_whole ? x.kernel * pixel : pixel / patches.groups;
  for (int64_t i = 0; i < y.kernel; ++i) {
    const int64_t source = y.Start(line) + i * y.dilation;
    for (int64_t j = 0; j < pieces; ++j, to += size) {
      const int64_t column = x.Start(columns.first) + j * x.dilation;
      if (y.Contains(source) && x.Contains(column)) {
        const uint8_t* from = image + (source * x.input + column) * pixel;
        CopyRows(to, stride, from, x.stride * pixel, columns.count, size);
      } else {
        for (size_t row = 0; row < columns.count; ++row) {
          std::memset(to + row * stride, patches.padding, size);
        }
      }
    }
  }
}

}  // namespace

Rows Patches::Gather(size_t group, size_t first, size_t count, Buffer& scratch) const {
  const size_t depth = Depth();
  const uint8_t* start = images + group * (pixel_bytes / groups);
  if (y.IsPointwise() && x.IsPointwise() && depth % kQuad == 0) {
    return {start + first * pixel_bytes, pixel_bytes, depth};
  }

  const size_t stride = RoundUp(depth, 16), width = x.output;
  uint8_t* const rows = Reserve<uint8_t>(scratch, count * stride);
  const Range inside = x.Inside(0, x.Reach() - 1, x.output);
  size_t column = first % width;
  int64_t line = first / width % y.output;
  const size_t image_size = y.input * x.input * pixel_bytes;
  const uint8_t* image = start + first / width / y.output * image_size;
  for (size_t row = 0; row < count;) {
    // A patch that hangs over the side goes alone.
    const bool is_inside = column >= inside.first && column < inside.end();
    const size_t taken = is_inside ? std::min(inside.end() - column, count - row) : 1;
    GatherAlongLine(*this, image, line, {column, taken}, inside, rows + row * stride, stride);
    row += taken;
    if ((column += taken) < width) continue;
    column = 0;
    if (++line < y.output) continue;
    line = 0;
    image += image_size;
  }
  return {rows, stride, depth};
}

}  // namespace fusewright
