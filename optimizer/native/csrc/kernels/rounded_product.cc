#include "kernels/rounded_product.h"

#include <cmath>

#include "kernels/scratch.h"

namespace fusewright {
namespace {

// What an int32 holds is shared between the factors so that both get about as many levels, if an
// input's peak is this many times its usual size.
constexpr double kUsualPeak = 16;
constexpr size_t kPieceRows = 192;
// With fewer pieces than this, the threads share each of them.
constexpr size_t kFewPieces = 8;

float InputLevels(size_t depth) {
  return std::floor(std::min<double>(std::sqrt(kUsualPeak * INT32_MAX / depth), INT16_MAX - 1));
}

// Some outputs of an axis, as an axis of their own over just the input that they read.
struct Crop {
  Crop(Axis whole, Range outputs) : axis(whole) {
    const int64_t start = whole.Start(outputs.first);
    const int64_t end = whole.Start(outputs.end() - 1) + whole.Reach();
    first = std::clamp<int64_t>(start, 0, whole.input);
    axis.input = std::clamp(end, first, whole.input) - first;
    axis.output = outputs.count;
    axis.pad_before = first - start;
  }

  Axis axis;
  int64_t first;  // Of the input.
};

void InTurn(size_t count, const Task& task) {
  for (size_t i = 0; i < count; ++i) task(i);
}

}  // namespace

bool RoundedProduct::Suits(const Weights& weights) {
  if (!weights.AreFloats() || weights.depth > kMaxDepth) return false;
  std::vector<float> row(weights.depth);
  for (size_t channel = 0; channel < weights.channels; ++channel) {
    weights.read(channel, row.data());
    if (!std::all_of(row.begin(), row.end(), [](float x) { return std::isfinite(x); }))
      return false;
  }
  return true;
}

RoundedProduct::RoundedProduct(const InstructionSet& set, const Weights& weights)
    : kernels_(set.vectors),
      input_levels_(InputLevels(weights.depth)),
      steps_(weights.channels),
      product_(set, Rounded(weights)) {}

// Reading a channel of the result sets its step.
Weights RoundedProduct::Rounded(const Weights& weights) {
  Weights rounded = weights;
  rounded.element_size = sizeof(int16_t);
  rounded.read = [this, &weights](size_t channel, void* levels) {
    std::vector<float> row(weights.depth);
    weights.read(channel, row.data());
    double peak = kSmallestPeak, total = 0;
    for (const double weight : row) {
      peak = std::max(peak, std::fabs(weight));
      total += std::fabs(weight);
    }
    const double room = INT32_MAX / double{input_levels_} - weights.depth;  // Each may round up.
    const double step = std::max(peak / INT16_MAX, total / room);
    for (size_t i = 0; i < row.size(); ++i) {
      const auto level = static_cast<int16_t>(std::lrint(row[i] / step));
      std::memcpy(static_cast<char*>(levels) + i * sizeof level, &level, sizeof level);
    }
    steps_[channel] = step;
  };
  return rounded;
}

void RoundedProduct::Run(const Patches& patches, const Epilogue& epilogue,
                         const Destination& destination, const ParallelFor& parallel_for) const {
  if (patches.Count() == 0) return;
  // A piece is some whole lines, or a part of one. Its size depends on no machine, and it lies
  // within one image, so neither the machine nor the batch changes an answer.
  const size_t width = patches.x.output;
  const size_t rows = std::max(kPieceRows, 2 * destination.channels);
  const Blocks lines(patches.y.output, std::max<size_t>(1, rows / width), 1);
  const Blocks columns(width, rows, 12);
  const size_t per_image = lines.Count() * columns.Count(), pieces = patches.batch * per_image;
  const auto run = [&](Range some, const ParallelFor& within) {
    for (size_t i = some.first; i < some.end(); ++i) {
      RunPiece(patches, i / per_image, lines[i % per_image / columns.Count()],
               columns[i % columns.Count()], epilogue, destination, within);
    }
  };
  if (pieces < kFewPieces) return run({0, pieces}, parallel_for);
  const size_t work = destination.rows * destination.channels * patches.Depth() / 2;
  ForEachShare(pieces, work, parallel_for, [&](Range share) { run(share, InTurn); });
}

void RoundedProduct::RunPiece(const Patches& patches, size_t image, Range lines, Range columns,
                              const Epilogue& epilogue, const Destination& destination,
                              const ParallelFor& parallel_for) const {
  const Crop y(patches.y, lines), x(patches.x, columns);
  const size_t inputs = patches.pixel_bytes / sizeof(float), channels = destination.channels;
  const size_t corner = (image * patches.y.input + y.first) * patches.x.input + x.first;
  const bool is_empty = y.axis.input == 0 || x.axis.input == 0;
  const FloatRows source{
      reinterpret_cast<const float*>(patches.images) + (is_empty ? 0 : corner * inputs),
      patches.x.input * inputs, static_cast<size_t>(y.axis.input), x.axis.input * inputs};

  Scratch scratch;
  auto* levels = scratch.Take<int16_t>(source.count * source.width);
  const size_t first = (image * patches.y.output + lines.first) * patches.x.output + columns.first;
  Destination part = destination.Part(epilogue.type, {first, lines.count * columns.count});
  float step = 1;
  if (patches.y.IsPointwise() && patches.x.IsPointwise()) {
    // Such rows may be tokens or samples, and one's outliers must not spoil the others.
    auto* grids = scratch.Take<RowGrid>(part.rows);
    for (size_t row = 0, at = 0; row < part.rows; ++row, at += inputs) {
      const FloatRows one{source.data + at, 0, 1, inputs};
      grids[row] = {kernels_.round_to_shorts(one, input_levels_, levels + at), 0};
    }
    part.grids = grids;
  } else {
    step = kernels_.round_to_shorts(source, input_levels_, levels);
  }
  float* scale = scratch.Take<float>(channels + kPanelWidth);
  for (size_t i = 0; i < channels; ++i) scale[i] = epilogue.scale[i] * steps_[i] * step;
  std::fill_n(scale + channels, kPanelWidth, 0.0f);
  Epilogue scaled = epilogue;
  scaled.scale = scale;
  product_.Run({reinterpret_cast<const uint8_t*>(levels), 1, y.axis, x.axis,
                inputs * sizeof(int16_t), patches.groups, 0},
               scaled, part, parallel_for);
}

}  // namespace fusewright
