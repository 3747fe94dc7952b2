// The rows that a product multiplies: for each output pixel, the input bytes under its window.
#pragma once

#include "kernels/buffer.h"
#include "kernels/microkernel.h"

namespace fusewright {

// How a window slides along one axis.
struct Axis {
  int64_t input = 1, output = 1, kernel = 1, stride = 1, dilation = 1, pad_before = 0;

  int64_t Start(int64_t position) const { return position * stride - pad_before; }
  bool Contains(int64_t coordinate) const { return coordinate >= 0 && coordinate < input; }
  bool IsPointwise() const { return kernel == 1 && stride == 1 && input == output; }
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
  Rows Gather(size_t group, size_t first, size_t count, Buffer& scratch) const;
};

}  // namespace fusewright
