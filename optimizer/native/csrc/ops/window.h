// The attributes that Conv and the pools share.
#pragma once

#include "kernels/patches.h"
#include "runtime/node.h"

namespace fusewright {

// No real window comes near this, and under it no product with a tensor's size overflows.
inline constexpr int64_t kMaxWindowAttribute = 1 << 20;
static_assert(kMaxElements <= INT64_MAX / kMaxWindowAttribute);

class Window {
 public:
  Window(const Node& node, Shape kernel, bool ceil_mode);

  // Axis 0 is the height and 1 the width, of an input that is [batch, height, width, channels].
  Axis Along(size_t axis, const Shape& input) const;
  // Whether it is `size` pixels square, with a stride and a dilation of 1.
  bool IsDense(int64_t size) const {
    return kernel_ == Shape{size, size} && strides_ == Shape{1, 1} && dilations_ == Shape{1, 1};
  }
  int64_t StrideAcross() const { return strides_[1]; }
  // The longest of its dilated sides and its pads.
  int64_t Reach() const {
    const int64_t side =
        std::max((kernel_[0] - 1) * dilations_[0], (kernel_[1] - 1) * dilations_[1]) + 1;
    return std::max(side, *std::max_element(pads_.begin(), pads_.end()));
  }

 private:
  Shape kernel_, strides_, dilations_, pads_;
  bool ceil_mode_;
};

void RequireImages(const Shape& shape);

}  // namespace fusewright
