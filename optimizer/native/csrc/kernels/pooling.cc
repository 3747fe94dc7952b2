// Memory limits pooling, so the compiler's own vectors are enough.
// A window is folded down its lines first, where a vector is as long as a line, and then across.
#include "kernels/pooling.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "kernels/rounding.h"
#include "kernels/schedule.h"
#include "kernels/scratch.h"

namespace fusewright {
namespace {

// One line of the output, and the image that it comes from.
struct Line {
  const uint8_t* image;
  Axis y, x;
  size_t channels;
  int64_t index;
  uint8_t* output;
};

template <typename Pool>
void ForEachLine(const Pooling& pooling, const ParallelFor& parallel_for, Pool pool) {
  const Axis y = pooling.y, x = pooling.x;
  const size_t channels = pooling.channels;
  if (x.output == 0 || channels == 0) return;
  parallel_for(pooling.batch * y.output, [&](int64_t line) {
    const uint8_t* image = pooling.images + line / y.output * y.input * x.input * channels;
    pool(Line{image, y, x, channels, line % y.output, pooling.output + line * x.output * channels});
  });
}

// The taps of the window at `position` that lie on the input. A huge window has mostly others.
Range TapsInside(Axis axis, int64_t position) {
  const int64_t start = axis.Start(position);
  const auto taps_before = [&](int64_t coordinate) -> size_t {
    if (coordinate <= start) return 0;
    return coordinate >= start + axis.Reach() ? axis.kernel
                                              : DivideUp(coordinate - start, axis.dilation);
  };
  const size_t first = taps_before(0);
  return {first, taps_before(axis.input) - first};
}

// Folds into `total` each slice that the window at `position` covers, and returns how many.
template <typename Total, typename Value, typename Combine>
int32_t Fold(Axis axis, int64_t position, const Value* __restrict slices, size_t size,
             Total* __restrict total, Combine combine) {
  std::fill_n(total, size, 0);
  const Range taps = TapsInside(axis, position);
  for (int64_t tap = taps.first, end = taps.end(); tap < end; ++tap) {
    const int64_t source = axis.Start(position) + tap * axis.dilation;
    for (size_t i = 0; i < size; ++i) total[i] = combine(total[i], slices[source * size + i]);
  }
  return taps.count;
}

// Some pixels at a time are summed in a narrow type, which makes for wide vectors.
template <typename Total, typename Part, typename Value>
const Total* SumPixels(const Value* image, int64_t pixels, size_t channels, Scratch& scratch) {
  Total* sums = scratch.Take<Total>(channels);
  Part* part = scratch.Take<Part>(channels);
  std::fill_n(sums, channels, 0);
  const Axis parts{pixels, 0, kMaxAverageHeight, kMaxAverageHeight};
  for (int64_t index = 0; parts.Start(index) < pixels; ++index) {
    Fold(parts, index, image, channels, part, std::plus<Part>());
    for (size_t i = 0; i < channels; ++i) sums[i] += part[i];
  }
  return sums;
}

}  // namespace

void PoolMax(const Pooling& pooling, const ParallelFor& parallel_for) {
  const auto larger = [](uint8_t first, uint8_t second) { return std::max(first, second); };
  ForEachLine(pooling, parallel_for, [&](const Line& line) {
    const size_t size = line.x.input * line.channels;
    Scratch scratch;
    uint8_t* columns = scratch.Take<uint8_t>(size);
    Fold(line.y, line.index, line.image, size, columns, larger);
    for (int64_t x = 0; x < line.x.output; ++x) {
      Fold(line.x, x, columns, line.channels, line.output + x * line.channels, larger);
    }
  });
}

void PoolAverage(const VectorKernels& kernels, const Pooling& pooling, Mean mean,
                 bool counts_padding, const ParallelFor& parallel_for) {
  ForEachLine(pooling, parallel_for, [&](const Line& line) {
    const Axis x = line.x;
    const size_t size = x.input * line.channels;
    Scratch scratch;
    uint16_t* columns = scratch.Take<uint16_t>(size);
    const int32_t height =
        Fold(line.y, line.index, line.image, size, columns, std::plus<uint16_t>());
    for (int64_t position = 0; position < x.output; ++position) {
      const Range inside = TapsInside(x, position);
      const int64_t taps = inside.count, skipped = inside.first;
      const int64_t first = taps > 0 ? x.Start(position) + skipped * x.dilation : 0;
      const int32_t terms = height * taps;
      const int32_t divisor = counts_padding ? line.y.kernel * x.kernel : std::max(terms, 1);
      kernels.average_columns(columns + first * line.channels, x.dilation * line.channels, taps,
                              line.channels, terms * mean.input_zero_point,
                              mean.scale / static_cast<float>(divisor), mean.output_zero_point,
                              line.output + position * line.channels);
    }
  });
}

void PoolGlobalAverage(const uint8_t* images, size_t batch, int64_t pixels, size_t channels,
                       Mean mean, uint8_t* output, const ParallelFor& parallel_for) {
  parallel_for(batch, [&](size_t image) {
    Scratch scratch;
    const auto* sums =
        SumPixels<int64_t, uint16_t>(images + image * pixels * channels, pixels, channels, scratch);
    const float scale = mean.scale / static_cast<float>(pixels);
    for (size_t i = 0; i < channels; ++i) {
      const auto centred = static_cast<float>(sums[i] - pixels * mean.input_zero_point);
      output[image * channels + i] = RoundToUint8(centred * scale, mean.output_zero_point);
    }
  });
}

void PoolGlobalAverage(const float* images, size_t batch, int64_t pixels, size_t channels,
                       float* output, const ParallelFor& parallel_for) {
  parallel_for(batch, [&](size_t image) {
    Scratch scratch;
    const auto* sums =
        SumPixels<double, float>(images + image * pixels * channels, pixels, channels, scratch);
    for (size_t i = 0; i < channels; ++i) output[image * channels + i] = sums[i] / pixels;
  });
}

void RepeatPixels(const uint8_t* images, size_t lines, size_t width, size_t pixel_bytes,
                  size_t down, size_t across, uint8_t* output, const ParallelFor& parallel_for) {
  const size_t line_bytes = width * across * pixel_bytes;
  if (line_bytes == 0) return;
  ForEachRow(lines, down * line_bytes, parallel_for, [&](size_t line) {
    uint8_t* const first = output + line * down * line_bytes;
    const uint8_t* from = images + line * width * pixel_bytes;
    for (uint8_t* to = first; to != first + line_bytes; from += pixel_bytes) {
      for (size_t i = 0; i < across; ++i, to += pixel_bytes) std::memcpy(to, from, pixel_bytes);
    }
    for (size_t i = 1; i < down; ++i) std::memcpy(first + i * line_bytes, first, line_bytes);
  });
}

}  // namespace fusewright
