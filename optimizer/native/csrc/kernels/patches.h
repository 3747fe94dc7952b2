// The rows that a product multiplies: for each output pixel, the input bytes under its window.
#pragma once

#include "kernels/schedule.h"

namespace fusewright {

// How a window slides along one axis.
struct Axis {
  int64_t input = 1, output = 1, kernel = 1, stride = 1, dilation = 1, pad_before = 0;

  int64_t Start(int64_t position) const { return position * stride - pad_before; }
  bool Contains(int64_t coordinate) const { return coordinate >= 0 && coordinate < input; }
  bool IsPointwise() const {
    return kernel == 1 && stride == 1 && input == output && pad_before == 0;
  }
  int64_t Reach() const { return (kernel - 1) * dilation + 1; }

  // Of the first `positions`, those whose window lies inside the input from `first` to `last`.
  Range Inside(int64_t first, int64_t last, int64_t positions) const {
    const auto before = [&](int64_t limit) {
      return std::min<size_t>(DivideUp(std::max<int64_t>(limit, 0), stride), positions);
    };
    const size_t start = before(pad_before - first);
    return {start, std::max(before(input + pad_before - last), start) - start};
  }
};

// A channels-last batch of images, of levels or floats. A matrix is a batch of single pixels.
struct Patches {
  const uint8_t* images;
  size_t batch;
  Axis y, x;
  size_t pixel_bytes;
  size_t groups;
  uint8_t padding;

  size_t Count() const { return batch * y.output * x.output; }
  size_t Depth() const { return y.kernel * x.kernel * (pixel_bytes / groups); }

  // Some of one group's rows, if they can be read where they lie, else copied into `scratch`.
  Rows Gather(const VectorKernels& kernels, size_t group, size_t first, size_t count,
              Buffer& scratch) const;
};

}  // namespace fusewright
