// Pooling on channels-last images. Memory limits it, so the compiler's own vectors are enough.
// A window is folded down its lines first, where a vector is as long as a line, and then across.
#include <algorithm>
#include <functional>

#include "kernels/rounding.h"
#include "ops/ops.h"
#include "ops/window.h"

namespace fusewright {
namespace {

// The sum of this many levels still fits in an int32.
constexpr size_t kMaxAverageArea = 1 << 23;

// One line of the output, and the image that it comes from.
struct Line {
  const uint8_t* image;
  Axis y, x;
  size_t channels;
  int64_t index;
  uint8_t* output;
};

template <typename Pool>
void ForEachLine(const Call& call, const Window& window, Pool pool) {
  const Tensor input = call.Input(0);
  const Axis y = window.Along(0, input.shape), x = window.Along(1, input.shape);
  const Shape shape{input.shape[0], y.output, x.output, input.shape[3]};
  auto* output = static_cast<uint8_t*>(call.Output(shape));
  if (ElementCount(shape) == 0) return;
  const size_t channels = shape[3];
  call.ParallelFor(shape[0] * y.output, [&](int64_t line) {
    const uint8_t* image = input.data<uint8_t>() + line / y.output * y.input * x.input * channels;
    pool(Line{image, y, x, channels, line % y.output, output + line * x.output * channels});
  });
}

// Folds into `total` each slice that the window at `position` covers, and returns how many.
template <typename Total, typename Value, typename Combine>
int32_t Fold(Axis axis, int64_t position, const Value* __restrict slices, size_t size,
             Total* __restrict total, Combine combine) {
  std::fill_n(total, size, 0);
  int32_t covered = 0;
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    const int64_t source = axis.Start(position) + tap * axis.dilation;
    if (!axis.Contains(source)) continue;
    for (size_t i = 0; i < size; ++i) total[i] = combine(total[i], slices[source * size + i]);
    ++covered;
  }
  return covered;
}

Shape KernelShape(const Node& node) { return node.Ints("kernel_shape", 2, 1, kMaxWindowAttribute); }

// From a sum of levels to the level of their mean.
class Mean {
 public:
  explicit Mean(const Node& node)
      : scale_(node.PositiveFloat("scale")),
        input_zero_point_(node.ZeroPoint("input_zero_point")),
        output_zero_point_(node.ZeroPoint("output_zero_point")) {}

  template <typename Sum>
  void Store(const std::vector<Sum>& sums, Sum terms, Sum divisor,
             uint8_t* __restrict output) const {
    const Sum offset = terms * input_zero_point_;
    const float scale = scale_ / static_cast<float>(divisor);
    for (const Sum sum : sums) {
      *output++ = RoundToUint8(static_cast<float>(sum - offset) * scale, output_zero_point_);
    }
  }

 private:
  float scale_;
  uint8_t input_zero_point_, output_zero_point_;
};

class MaxPool final : public Kernel {
 public:
  explicit MaxPool(const Node& node)
      : window_(node, KernelShape(node), node.Int("ceil_mode", 0, 1) != 0) {}

  void Run(const Call& call) const override {
    const auto larger = [](uint8_t first, uint8_t second) { return std::max(first, second); };
    ForEachLine(call, window_, [&](const Line& line) {
      std::vector<uint8_t> columns(line.x.input * line.channels);
      Fold(line.y, line.index, line.image, columns.size(), columns.data(), larger);
      for (int64_t x = 0; x < line.x.output; ++x) {
        Fold(line.x, x, columns.data(), line.channels, line.output + x * line.channels, larger);
      }
    });
  }

 private:
  Window window_;
};

class AveragePool final : public Kernel {
 public:
  explicit AveragePool(const Node& node)
      : window_(node, KernelShape(node), false),
        counts_padding_(node.Int("count_include_pad", 0, 1) != 0),
        mean_(node) {
    Require(ElementCount(KernelShape(node)) <= kMaxAverageArea, "the window is too large");
  }

  void Run(const Call& call) const override {
    ForEachLine(call, window_, [&](const Line& line) {
      const std::plus<int32_t> add;
      const int32_t area = line.y.kernel * line.x.kernel;
      std::vector<int32_t> columns(line.x.input * line.channels), sums(line.channels);
      const int32_t height =
          Fold(line.y, line.index, line.image, columns.size(), columns.data(), add);
      for (int64_t x = 0; x < line.x.output; ++x) {
        const int32_t terms =
            height * Fold(line.x, x, columns.data(), sums.size(), sums.data(), add);
        mean_.Store(sums, terms, counts_padding_ ? area : std::max(terms, 1),
                    line.output + x * line.channels);
      }
    });
  }

 private:
  Window window_;
  bool counts_padding_;
  Mean mean_;
};

class GlobalAveragePool final : public Kernel {
 public:
  explicit GlobalAveragePool(const Node& node) : mean_(node) {}

  void Run(const Call& call) const override {
    const Tensor input = call.Input(0);
    RequireImages(input.shape);
    const int64_t batch = input.shape[0], channels = input.shape[3];
    const int64_t pixels = input.shape[1] * input.shape[2];
    Require(pixels > 0, "an empty image has no average");
    auto* output = static_cast<uint8_t*>(call.Output({batch, 1, 1, channels}));
    const Axis whole_image{pixels, 1, pixels};
    call.ParallelFor(batch, [&](size_t image) {
      std::vector<int64_t> sums(channels);
      Fold(whole_image, 0, input.data<uint8_t>() + image * pixels * channels, channels, sums.data(),
           std::plus<int64_t>());
      mean_.Store(sums, pixels, pixels, output + image * channels);
    });
  }

 private:
  Mean mean_;
};

}  // namespace

std::unique_ptr<Kernel> MakeMaxPool(const Node& node) { return std::make_unique<MaxPool>(node); }

std::unique_ptr<Kernel> MakeAveragePool(const Node& node) {
  return std::make_unique<AveragePool>(node);
}

std::unique_ptr<Kernel> MakeGlobalAveragePool(const Node& node) {
  return std::make_unique<GlobalAveragePool>(node);
}

}  // namespace fusewright
