// Pooling and upsampling.
#include "kernels/pooling.h"

#include "layer.h"
#include "sweeps.h"

namespace fusewright::check {
namespace {

constexpr double kTolerance = 1e-3;
constexpr Mean kUnsaturated{0.75, 0, 0};

struct Window {
  int64_t largest = 0, sum = 0, count = 0;
};

// Of the levels under output element `index`.
Window NaiveWindow(const Pooling& pooling, size_t index) {
  const Axis y = pooling.y, x = pooling.x;
  const int64_t pixel = index / pooling.channels, image = pixel / x.output / y.output;
  Window window;
  for (int64_t i = 0; i < y.kernel; ++i) {
    for (int64_t j = 0; j < x.kernel; ++j) {
      const int64_t line = pixel / x.output % y.output * y.stride - y.pad_before + i * y.dilation;
      const int64_t column = pixel % x.output * x.stride - x.pad_before + j * x.dilation;
      if (line < 0 || line >= y.input || column < 0 || column >= x.input) continue;
      const size_t source = (image * y.input + line) * x.input + column;
      const int64_t level = pooling.images[source * pooling.channels + index % pooling.channels];
      window = {std::max(window.largest, level), window.sum + level, window.count + 1};
    }
  }
  return window;
}

void ExpectMean(uint8_t level, Window window, Mean mean, int64_t divisor, size_t index) {
  const double total = window.sum - window.count * mean.input_zero_point;
  ExpectLevel(level, total * mean.scale / std::max<int64_t>(divisor, 1), mean.output_zero_point,
              kTolerance, index);
}

Mean AnyMean() { return {Uniform(0.5, 2), AnyZeroPoint(), AnyZeroPoint()}; }

using Draw = uint8_t();

uint8_t Highest() { return 255; }

void CheckWindows(const Sets& sets, size_t batch, Axis y, Axis x, size_t channels,
                  Draw* draw = AnyLevel) {
  BeginCase("pooling of %zu x %ld x %ld x %zu, kernel %ldx%ld", batch, y.input, x.input, channels,
            y.kernel, x.kernel);
  const GuardedBytes images = Guarded<uint8_t>(batch * y.input * x.input * channels, draw);
  const auto into = [&](void* output) {
    return Pooling{images.data(), batch, y, x, channels, static_cast<uint8_t*>(output)};
  };
  std::vector<Window> windows;
  for (size_t i = 0; i < batch * y.output * x.output * channels; ++i) {
    windows.push_back(NaiveWindow(into(nullptr), i));
  }
  ForEachSet(
      sets, windows.size(), Agreement::kBitForBit,
      [&](const InstructionSet& set, void* output) {
        PoolMax(set.vectors, into(output), InAnyOrder);
      },
      [&](const GuardedBytes& output) {
        for (size_t i = 0; i < windows.size(); ++i)
          ExpectNear(output.data()[i], windows[i].largest, 0, i);
      });
  for (const bool counts_padding : {false, true}) {
    const Mean mean = draw == Highest ? kUnsaturated : AnyMean();
    ForEachSet(
        sets, windows.size(), Agreement::kBitForBit,
        [&](const InstructionSet& set, void* output) {
          PoolAverage(set.vectors, into(output), mean, counts_padding, InAnyOrder);
        },
        [&](const GuardedBytes& output) {
          for (size_t i = 0; i < windows.size(); ++i) {
            const int64_t divisor = counts_padding ? y.kernel * x.kernel : windows[i].count;
            ExpectMean(output.data()[i], windows[i], mean, divisor, i);
          }
        });
  }
}

void CheckGlobal(size_t batch, int64_t pixels, size_t channels, Draw* draw = AnyLevel) {
  BeginCase("PoolGlobalAverage of %zu x %ld x %zu", batch, pixels, channels);
  const GuardedBytes images = Guarded<uint8_t>(batch * pixels * channels, draw);
  const GuardedBytes output(batch * channels);
  const Mean mean = draw == Highest ? kUnsaturated : AnyMean();
  PoolGlobalAverage(images.data(), batch, pixels, channels, mean, output.data(), InAnyOrder);
  const Pooling whole{images.data(), batch, {}, Slide(pixels, pixels), channels, nullptr};
  for (size_t i = 0; i < output.size(); ++i) {
    ExpectMean(output.data()[i], NaiveWindow(whole, i), mean, pixels, i);
  }
}

void CheckRepeating(size_t lines, size_t width, size_t size) {
  const size_t down = Between(1, 3), across = Between(1, 3);
  BeginCase("RepeatPixels of %zu x %zu x %zu, by %zux%zu", lines, width, size, down, across);
  const GuardedBytes images = Guarded<uint8_t>(lines * width * size, AnyLevel);
  const GuardedBytes output(images.size() * down * across);
  RepeatPixels(images.data(), lines, width, size, down, across, output.data(), InAnyOrder);
  for (size_t i = 0; i < output.size(); ++i) {
    const size_t line = i / size / (width * across) / down, column = i / size / across % width;
    ExpectNear(output.data()[i], images.data()[(line * width + column) * size + i % size], 0, i);
  }
}

}  // namespace

void SweepPooling(const Sets& sets) {
  for (const size_t channels : kChannelCounts) {
    for (int i = 0; i < 6; ++i) {
      const Axis y = AnyAxis(7, 3), x = AnyAxis(9, 4);
      CheckWindows(sets, OneOf({0, 1, 1, 2, 3}), y, x, channels);
    }
    for (const int64_t pixels : {1, 2, 49, 257, 300}) CheckGlobal(Between(1, 3), pixels, channels);
    for (const size_t width : {0, 1, 5}) CheckRepeating(Between(0, 4), width, channels);
  }
  for (const size_t channels : {255, 256, 257, 545}) {
    CheckWindows(sets, 1, Slide(3, 2), Slide(4, 3, 1, 1, 1, 1), channels);
  }
  for (int i = 0; i < 3; ++i) CheckWindows(sets, 2, Slide(30, 3, 2, 1, 1, 1), Slide(30, 3), 65);
  // The most that a 16-bit sum holds.
  CheckWindows(sets, 1, Slide(kMaxAverageHeight + 1, kMaxAverageHeight), Slide(3, 2), 33, Highest);
  for (const int64_t pixels : {256, 257, 258, 514, 515}) CheckGlobal(2, pixels, 17, Highest);
  for (int i = 0; i < 3; ++i) CheckRepeating(40, 30, 65);
}

}  // namespace fusewright::check
