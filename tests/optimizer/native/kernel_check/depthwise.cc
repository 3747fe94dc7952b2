#include "kernels/depthwise.h"

#include "layer.h"
#include "sweeps.h"

namespace fusewright::check {
namespace {

void Check(const Sets& sets, size_t batch, Axis y, Axis x, size_t channels) {
  for (const bool are_floats : {false, true}) {
    CheckLayer(sets, Method::kDepthwise,
               {batch, y, x, 1, 1, channels, are_floats, false, AnyZeroPoint()});
  }
  CheckLayer(sets, Method::kByteDepthwise,
             {batch, y, x, 1, 1, channels, false, false, AnyZeroPoint()});
}

Axis Same(int size, int kernel, int stride = 1) {
  return Slide(size, kernel, stride, 1, kernel / 2, kernel / 2);
}

// Sums in floats are exact up to 512 taps.
void SweepTheBound(const Sets& sets) {
  for (const int weight : {-128, 127}) {
    for (const int zero_point : {0, 255}) {
      Layer layer{1, Slide(17, 16), Slide(34, 32), 1, 1, 3};
      layer.zero_point = zero_point;
      layer.weights.assign(layer.Channels() * layer.Depth(), weight);
      layer.input.assign(layer.InputCount(), 255 - zero_point);
      CheckLayer(sets, Method::kDepthwise, layer);
      CheckLayer(sets, Method::kByteDepthwise, layer);
    }
  }
  Expect(!Depthwise::Suits(Layer{1, Slide(19, 19), Slide(27, 27), 1, 1, 3}.ToWeights()),
         "Depthwise takes 513 taps");
}

}  // namespace

void SweepDepthwise(const Sets& sets) {
  for (const size_t channels : kChannelCounts) {
    for (int i = 0; channels > 1 && i < 8; ++i) {
      Check(sets, OneOf({1, 1, 2}), AnyAxis(8, 5), AnyAxis(14, 5), channels);
    }
  }
  for (const int kernel : {3, 5, 7}) {
    for (const int stride : {1, 2}) {
      for (int width = 1; width <= 26; ++width) {
        Check(sets, 1, Same(3, kernel, stride), Same(width, kernel, stride), OneOf({8, 16, 17}));
      }
    }
  }
  for (const int height : {15, 16, 17, 23, 24, 25, 39, 40, 41}) {
    Check(sets, 2, Same(height, 3), Same(3, 3), 17);
    Check(sets, 1, Same(2 * height, 5, 2), Same(3, 3), 16);
  }
  // Floats in lines this long are read in place.
  for (const size_t channels : {15, 16, 17, 40}) {
    for (const int stride : {1, 2, 3}) {
      for (int width = 35; width <= 42; ++width) {
        Check(sets, OneOf({1, 2}), AnyAxis(4, 3), Same(width * stride, 3, stride), channels);
      }
      Check(sets, 1, Same(3, 5, stride), Slide(64 * stride, 2, stride, 2, 0, 4), channels);
      Check(sets, 1, Same(2, 3), Slide(1, 3, stride, 1, 60, 60), channels);
    }
  }
  // Lines of several strips, and every number of lines in the last stack.
  for (int height = 1; height <= 9; ++height) {
    Check(sets, 1, Same(3, height), Same(Between(35, 75), 3, Between(1, 2)), 208);
  }
  Check(sets, 0, Same(3, 3), Same(3, 3), 16);
  for (int i = 0; i < 3; ++i) Check(sets, 1, Same(26, 3), Same(17, 3), 145);
  SweepTheBound(sets);
}

}  // namespace fusewright::check
