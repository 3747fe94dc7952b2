// A window is folded down its lines first, where a vector is as long as a line, and then across.
#include "kernels/pooling.h"

#include <algorithm>
#include <cstring>

#include "kernels/rounding.h"
#include "kernels/schedule.h"
#include "kernels/scratch.h"

namespace fusewright {
namespace {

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

// Calls visit(first element, windows, position) for runs of windows that have as many taps inside.
template <typename Visit>
void ForEachRun(Axis x, size_t channels, Visit visit) {
  const Range whole = x.Inside(0, x.Reach() - 1, x.output);
  for (size_t position = 0, count; position < static_cast<size_t>(x.output); position += count) {
    count = position == whole.first ? std::max<size_t>(whole.count, 1) : 1;
    const Range taps = TapsInside(x, position);
    const size_t first = taps.count > 0 ? x.Start(position) + taps.first * x.dilation : 0;
    visit(first * channels,
          Windows{count, x.stride * channels, taps.count, x.dilation * channels, channels},
          position);
  }
}

// Calls pool(levels, window, columns, output) for each line of the output. The window goes down
// the input's lines from `levels`, and `columns` has room for one such line.
template <typename Column, typename Pool>
void ForEachLine(const Pooling& pooling, const ParallelFor& parallel_for, Pool pool) {
  const Axis y = pooling.y, x = pooling.x;
  const size_t size = x.input * pooling.channels, lines = pooling.batch * y.output;
  if (x.output == 0 || pooling.channels == 0) return;
  ForEachShare(lines, lines * size * kElementCost, parallel_for, [&](Range share) {
    Scratch scratch;
    Column* columns = scratch.Take<Column>(size);
    for (size_t line = share.first; line < share.end(); ++line) {
      const Range taps = TapsInside(y, line % y.output);
      const size_t top = taps.count > 0 ? y.Start(line % y.output) + taps.first * y.dilation : 0;
      pool(pooling.images + (line / y.output * y.input + top) * size,
           Windows{1, 0, taps.count, y.dilation * size, size}, columns,
           pooling.output + line * x.output * pooling.channels);
    }
  });
}

// Some pixels at a time are summed in a narrow type, which makes for wide vectors.
template <typename Total, typename Part, typename Value>
const Total* SumPixels(const Value* image, int64_t pixels, size_t channels, Scratch& scratch) {
  Total* sums = scratch.Take<Total>(channels);
  Part* __restrict part = scratch.Take<Part>(channels);
  std::fill_n(sums, channels, 0);
  for (int64_t first = 0; first < pixels; first += kMaxAverageHeight) {
    std::fill_n(part, channels, 0);
    for (int64_t pixel = first; pixel < std::min(first + kMaxAverageHeight, pixels); ++pixel) {
      for (size_t i = 0; i < channels; ++i) part[i] += image[pixel * channels + i];
    }
    for (size_t i = 0; i < channels; ++i) sums[i] += part[i];
  }
  return sums;
}

}  // namespace

void PoolMax(const VectorKernels& kernels, const Pooling& pooling,
             const ParallelFor& parallel_for) {
  const auto pool = [&](const uint8_t* levels, Windows down, uint8_t* columns, uint8_t* output) {
    kernels.fold_largest(levels, down, columns);
    ForEachRun(pooling.x, pooling.channels, [&](size_t first, Windows across, size_t position) {
      kernels.fold_largest(columns + first, across, output + position * pooling.channels);
    });
  };
  ForEachLine<uint8_t>(pooling, parallel_for, pool);
}

void PoolAverage(const VectorKernels& kernels, const Pooling& pooling, Mean mean,
                 bool counts_padding, const ParallelFor& parallel_for) {
  const int32_t area = pooling.y.kernel * pooling.x.kernel;
  const auto pool = [&](const uint8_t* levels, Windows down, uint16_t* columns, uint8_t* output) {
    kernels.fold_sums(levels, down, columns);
    ForEachRun(pooling.x, pooling.channels, [&](size_t first, Windows across, size_t position) {
      const int32_t terms = down.taps * across.taps;
      const int32_t divisor = counts_padding ? area : std::max(terms, 1);
      kernels.fold_means(columns + first, across, terms * mean.input_zero_point,
                         mean.scale / static_cast<float>(divisor), mean.output_zero_point,
                         output + position * pooling.channels);
    });
  };
  ForEachLine<uint16_t>(pooling, parallel_for, pool);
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
