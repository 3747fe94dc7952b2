#include "layer.h"

#include <cmath>
#include <memory>

#include "kernels/byte_depthwise.h"
#include "kernels/byte_winograd.h"
#include "kernels/depthwise.h"
#include "kernels/rounded_product.h"
#include "kernels/winograd.h"
#include "recipe.h"

namespace fusewright::check {
namespace {

constexpr float kFloatUnit = 1.0f / 128;

// AVX2 packs small weights into long runs, larger ones into short runs, and the rest singly.
void DrawWeights(Layer& layer) {
  const int limit = OneOf({7, 12, 24, 48, 128}), sign = OneOf({0, 0, -1, 1});
  const int outlier_odds = OneOf({1, 300, 1 << 30, 1 << 30, 1 << 30});
  layer.weights.resize(layer.Channels() * layer.Depth());
  for (int8_t& weight : layer.weights) {
    weight = OneIn(outlier_odds)
                 ? OneOf({-128, 127})
                 : Between(sign > 0 ? 0 : -limit, sign < 0 ? 0 : std::min(limit, 127));
  }
}

void DrawInput(Layer& layer) {
  // Long stretches of 255 are what would overflow a 16-bit lane.
  const int odds = OneOf({1, 1, 20});
  layer.input.resize(layer.InputCount());
  for (uint8_t& level : layer.input) level = OneIn(odds) ? AnyLevel() : 255;
}

int64_t NaiveSum(const Layer& layer, size_t row, size_t channel, int zero_point) {
  const Axis y = layer.y, x = layer.x;
  const int64_t image = row / x.output / y.output;
  const int64_t top = static_cast<int64_t>(row / x.output % y.output) * y.stride - y.pad_before;
  const int64_t left = static_cast<int64_t>(row % x.output) * x.stride - x.pad_before;
  const size_t inputs = layer.inputs, group = channel / layer.outputs;
  const int8_t* weights = &layer.weights[channel * layer.Depth()];
  int64_t sum = 0;
  for (int64_t i = 0; i < y.kernel; ++i) {
    for (int64_t j = 0; j < x.kernel; ++j, weights += inputs) {
      const int64_t line = top + i * y.dilation, column = left + j * x.dilation;
      if (line < 0 || line >= y.input || column < 0 || column >= x.input) continue;
      const size_t pixel = (image * y.input + line) * x.input + column;
      const uint8_t* levels = &layer.input[(pixel * layer.groups + group) * inputs];
      for (size_t k = 0; k < inputs; ++k) sum += (levels[k] - zero_point) * weights[k];
    }
  }
  return sum;
}

// Doubles hold them exactly.
std::vector<double> NaiveSums(const Layer& layer, const RowGrid* grids) {
  const double unit = layer.are_floats ? kFloatUnit * kFloatUnit : 1;
  const size_t channels = layer.Channels();
  std::vector<double> sums(layer.Rows() * channels);
  for (size_t row = 0; row < layer.Rows(); ++row) {
    const int zero_point = layer.are_floats ? 128
                           : grids          ? grids[row].zero_point
                                            : layer.zero_point;
    for (size_t channel = 0; channel < channels; ++channel) {
      sums[row * channels + channel] = NaiveSum(layer, row, channel, zero_point) * unit;
    }
  }
  return sums;
}

GuardedBytes GuardedInput(const Layer& layer) {
  const uint8_t* next = layer.input.data();
  if (!layer.are_floats) return Guarded<uint8_t>(layer.InputCount(), [&] { return *next++; });
  return Guarded<float>(layer.InputCount(), [&] { return (*next++ - 128) * kFloatUnit; });
}

std::unique_ptr<Algorithm> Build(Method method, const InstructionSet& set, const Layer& layer) {
  const Weights weights = layer.ToWeights();
  if (method == Method::kProduct) return std::make_unique<Product>(set, weights);
  if (method == Method::kRounded) {
    Expect(RoundedProduct::Suits(weights), "RoundedProduct refuses weights that suit it");
    return std::make_unique<RoundedProduct>(set, weights);
  }
  if (method == Method::kByteWinograd) return std::make_unique<ByteWinograd>(set, weights);
  if (method == Method::kWinograd) {
    Expect(Winograd::Suits(weights), "Winograd refuses weights that suit it");
    return std::make_unique<Winograd>(set, weights);
  }
  Expect(Depthwise::Suits(weights), "Depthwise refuses weights that suit it");
  if (method == Method::kByteDepthwise && ByteDepthwise::Suits(set, weights)) {
    return std::make_unique<ByteDepthwise>(set, weights, layer.y.kernel);
  }
  return std::make_unique<Depthwise>(set, weights);
}

void Begin(Method method, const Layer& layer) {
  const char* const kNames[] = {"Product",       "Winograd",       "Depthwise",
                                "ByteDepthwise", "RoundedProduct", "ByteWinograd"};
  const Axis y = layer.y, x = layer.x;
  BeginCase(
      "%s of %s%s: batch %zu, %zu groups of %zu to %zu channels, zero point %d, %ldx%ld to %ldx%ld "
      "pixels, kernel %ldx%ld, strides %ld %ld, dilations %ld %ld, pads %ld %ld",
      kNames[static_cast<int>(method)], layer.are_floats ? "floats" : "levels",
      layer.has_grids ? " with grids" : "", layer.batch, layer.groups, layer.inputs, layer.outputs,
      layer.zero_point, y.input, x.input, y.output, x.output, y.kernel, x.kernel, y.stride,
      x.stride, y.dilation, x.dilation, y.pad_before, x.pad_before);
}

}  // namespace

Axis Slide(int64_t input, int64_t kernel, int64_t stride, int64_t dilation, int64_t pad_before,
           int64_t pad_after) {
  const int64_t room = input + pad_before + pad_after - ((kernel - 1) * dilation + 1);
  return {input, room < 0 ? 0 : room / stride + 1, kernel, stride, dilation, pad_before};
}

Axis AnyAxis(int largest_input, int largest_kernel) {
  for (;;) {
    const int input = Between(1, largest_input), kernel = Between(1, largest_kernel);
    const int stride = OneOf({1, 1, 2, 3}), dilation = OneOf({1, 1, 1, 2, 3});
    const int before = OneOf({0, 0, 1, 2, 4}), after = OneOf({0, 0, 1, 3});
    const Axis axis = Slide(input, kernel, stride, dilation, before, after);
    if (axis.output > 0) return axis;
  }
}

Weights Layer::ToWeights() const {
  const auto read = [this](size_t channel, void* row) {
    const size_t depth = Depth();
    const int8_t* from = &weights[channel * depth];
    if (!are_floats) return static_cast<void>(std::memcpy(row, from, depth));
    for (size_t i = 0; i < depth; ++i) static_cast<float*>(row)[i] = from[i] * kFloatUnit;
  };
  return {are_floats ? sizeof(float) : 1, Channels(), Depth(), groups, zero_point, read};
}

void CheckLayer(const Sets& sets, Method method, Layer layer) {
  if (layer.are_floats || layer.has_grids) layer.zero_point = 0;
  if (layer.weights.empty()) DrawWeights(layer);
  if (layer.input.empty()) DrawInput(layer);
  Begin(method, layer);

  const GuardedBytes input = GuardedInput(layer);
  const GuardedBytes grid_data = Guarded<RowGrid>(
      layer.has_grids ? layer.Rows() : 0, [] { return RowGrid{Uniform(0.5, 1), AnyZeroPoint()}; });
  const RowGrid* grids = layer.has_grids ? grid_data.As<RowGrid>() : nullptr;
  const size_t pixel_bytes = layer.inputs * layer.groups * (layer.are_floats ? sizeof(float) : 1);
  const Patches patches{input.data(), layer.batch,  layer.y,         layer.x,
                        pixel_bytes,  layer.groups, layer.zero_point};

  std::vector<double> values = NaiveSums(layer, grids);
  double magnitude = 1;
  for (const double value : values) magnitude = std::max(magnitude, std::fabs(value));
  magnitude *= layer.leniency;
  // Rounding errs by a share of the factors, however well their products cancel.
  if (method == Method::kRounded) magnitude = std::max(magnitude, 8.0 * layer.Depth());

  // Each is built once and run twice, as in a session.
  std::vector<std::unique_ptr<Algorithm>> algorithms(sets.size());
  const auto check = [&](Element type) {
    const Recipe recipe(layer.Rows(), layer.Channels(), type, magnitude);
    size_t next = 0;
    ForEachSet(
        sets, recipe.OutputBytes(),
        layer.are_floats && method != Method::kRounded ? Agreement::kWithinTolerance
                                                       : Agreement::kBitForBit,
        [&](const InstructionSet& set, void* output) {
          std::unique_ptr<Algorithm>& algorithm = algorithms[next++];
          if (!algorithm) algorithm = Build(method, set, layer);
          Destination destination = recipe.To(output);
          destination.grids = grids;
          algorithm->Run(patches, recipe.ToEpilogue(), destination, InAnyOrder);
        },
        [&](const GuardedBytes& output) { recipe.Verify(output, values); });
  };
  if (!layer.are_floats && method != Method::kByteWinograd) check(Element::kSum);
  for (size_t i = 0; grids && i < values.size(); ++i)
    values[i] *= grids[i / layer.Channels()].scale;
  check(OneOf({Element::kLevel, Element::kFloat}));
}

}  // namespace fusewright::check
