#include "kernels/patches.h"

#include <cstring>

namespace fusewright {
namespace {

// A stem copies some 20 bytes at a time, where a call to memcpy costs more than the copy.
inline void Copy(uint8_t* to, const uint8_t* from, size_t size) {
  const auto both_ends = [&](size_t piece) {
    std::memcpy(to, from, piece);
    std::memcpy(to + size - piece, from + size - piece, piece);
  };
  if (size >= 16 && size <= 32) return both_ends(16);
  if (size >= 8 && size < 16) return both_ends(8);
  std::memcpy(to, from, size);
}

void GatherPatch(const Patches& patches, const uint8_t* image, int64_t top, int64_t left,
                 uint8_t* to) {
  const Axis y = patches.y, x = patches.x;
  const size_t channels = patches.channels;
  const bool lines_are_whole =
      patches.groups == 1 && x.dilation == 1 && left >= 0 && left + x.kernel <= x.input;
  const int64_t pieces = lines_are_whole ? 1 : x.kernel;
  const size_t size = lines_are_whole ? x.kernel * channels : channels / patches.groups;

  if (lines_are_whole && top >= 0 && top + (y.kernel - 1) * y.dilation < y.input) {
    const uint8_t* from = image + (top * x.input + left) * channels;
    const size_t line_stride = y.dilation * x.input * channels;
    for (int64_t i = 0; i < y.kernel; ++i) Copy(to + i * size, from + i * line_stride, size);
    return;
  }
  for (int64_t i = 0; i < y.kernel; ++i) {
    for (int64_t j = 0; j < pieces; ++j, to += size) {
      const int64_t line = top + i * y.dilation, column = left + j * x.dilation;
      if (y.Contains(line) && x.Contains(column)) {
        Copy(to, image + (line * x.input + column) * channels, size);
      } else {
        std::memset(to, patches.padding, size);
      }
    }
  }
}

}  // namespace

Rows Patches::Gather(size_t group, size_t first, size_t count, Buffer& scratch) const {
  const size_t depth = Depth();
  const uint8_t* start = images + group * (channels / groups);
  if (y.IsPointwise() && x.IsPointwise() && depth % kQuad == 0) {
    return {start + first * channels, channels, depth};
  }

  const size_t stride = RoundUp(depth, 16);
  const size_t lines = DivideUp(count * stride, sizeof(CacheLine));
  if (scratch.size() < lines) scratch.resize(lines);
  auto* rows = reinterpret_cast<uint8_t*>(scratch.data());

  int64_t column = first % x.output, line = first / x.output % y.output;
  const size_t image_size = y.input * x.input * channels;
  const uint8_t* image = start + first / x.output / y.output * image_size;
  for (size_t row = 0; row < count; ++row) {
    GatherPatch(*this, image, y.Start(line), x.Start(column), rows + row * stride);
    if (++column < x.output) continue;
    column = 0;
    if (++line < y.output) continue;
    line = 0;
    image += image_size;
  }
  return {rows, stride, depth};
}

}  // namespace fusewright
