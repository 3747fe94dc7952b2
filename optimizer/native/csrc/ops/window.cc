#include "ops/window.h"

namespace fusewright {

Window::Window(const Node& node, Shape kernel, bool ceil_mode)
    : kernel_(std::move(kernel)),
      strides_(node.Ints("strides", 2, 1, kMaxWindowAttribute)),
      dilations_(node.Ints("dilations", 2, 1, kMaxWindowAttribute)),
      pads_(node.Ints("pads", 4, 0, kMaxWindowAttribute)),
      ceil_mode_(ceil_mode) {}

Axis Window::Along(size_t axis, const Shape& input) const {
  RequireImages(input);
  const int64_t size = input[1 + axis], stride = strides_[axis];
  const int64_t span = (kernel_[axis] - 1) * dilations_[axis] + 1;
  const int64_t room = size + pads_[axis] + pads_[2 + axis] - span + (ceil_mode_ ? stride - 1 : 0);
  if (room < 0 || size == 0) {
    throw std::invalid_argument("the input " + Describe(input) + " is smaller than the window");
  }
  int64_t output = room / stride + 1;
  // Rounding up may not add a window that starts beyond the input.
  if (ceil_mode_ && (output - 1) * stride >= size + pads_[axis]) --output;
  return {size, output, kernel_[axis], stride, dilations_[axis], pads_[axis]};
}

void RequireImages(const Shape& shape) {
  if (shape.size() == 4) return;
  throw std::invalid_argument("the input must have 4 axes, but is " + Describe(shape));
}

}  // namespace fusewright
