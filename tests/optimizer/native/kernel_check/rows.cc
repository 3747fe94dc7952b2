// What passes along rows of floats: quantizing and normalizing.
#include <algorithm>
#include <cmath>

#include "kernels/quantize.h"
#include "sweeps.h"

namespace fusewright::check {
namespace {

void CheckImages(const Sets& sets, size_t batch, size_t channels, size_t pixels) {
  BeginCase("QuantizeImages of %zu x %zu x %zu", batch, channels, pixels);
  const GuardedBytes images = Guarded<float>(batch * channels * pixels, AwkwardFloat);
  const float scale = OneOf({1.0f, 2.0f, 3.0f, Uniform(0.5, 2)});
  const uint8_t zero_point = AnyZeroPoint();
  ForEachSet(
      sets, batch * channels * pixels, Agreement::kBitForBit,
      [&](const InstructionSet& set, void* output) {
        QuantizeImages(set.vectors, images.As<float>(), batch, channels, pixels, scale, zero_point,
                       static_cast<uint8_t*>(output), InAnyOrder);
      },
      [&](const GuardedBytes& output) {
        for (size_t i = 0; i < output.size(); ++i) {
          const size_t plane = i / channels / pixels * channels + i % channels;
          const float value = images.As<float>()[plane * pixels + i / channels % pixels];
          ExpectLevel(output.data()[i], value / scale, zero_point, 0, i);
        }
      });
}

// The grid must span the row and zero, and no more, and each level must be the nearest on it.
void VerifyRow(const std::vector<double>& row, RowGrid grid, const uint8_t* levels) {
  double low = 0, high = 0;
  for (const double value : row) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  Expect(grid.scale > 0, "a row's scale is not positive");
  ExpectNear(grid.scale, (high - low) / 255, (high - low) * 1e-8 + 1e-30, 0);
  ExpectNear(grid.zero_point, -low / grid.scale, 0.501, 0);
  for (size_t i = 0; i < row.size(); ++i) {
    ExpectLevel(levels[i], row[i] / grid.scale, grid.zero_point, 1e-3, i);
  }
}

void CheckRows(const Sets& sets, size_t rows, size_t depth, bool is_awkward) {
  BeginCase("QuantizeRows of %zu x %zu%s", rows, depth, is_awkward ? " awkward floats" : "");
  const float size = OneOf({0.0f, 1e-20f, 1.0f, 1.0f, 1e20f}), centre = OneOf({-3, 0, 0, 3}) * size;
  const GuardedBytes values = is_awkward
                                  ? Guarded<float>(rows * depth, AwkwardFloat)
                                  : UniformFloats(rows * depth, centre - size, centre + size);
  const GuardedBytes shift = UniformFloats(depth, -size, size);
  const GuardedBytes factor = UniformFloats(depth, 0.5, 2);
  const size_t grid_bytes = rows * sizeof(RowGrid);
  ForEachSet(
      sets, grid_bytes + rows * depth, Agreement::kBitForBit,
      [&](const InstructionSet& set, void* output) {
        const GuardedBytes grids(grid_bytes);
        QuantizeRows(set.vectors, values.As<float>(), rows, depth, shift.As<float>(),
                     factor.As<float>(), static_cast<uint8_t*>(output) + grid_bytes,
                     grids.As<RowGrid>(), InAnyOrder);
        __builtin_memcpy(output, grids.data(), grid_bytes);
      },
      [&](const GuardedBytes& output) {
        std::vector<double> row(depth);
        for (size_t r = 0; !is_awkward && r < rows; ++r) {
          for (size_t i = 0; i < depth; ++i) {
            const double value = values.As<float>()[r * depth + i];
            row[i] = (value - shift.As<float>()[i]) * factor.As<float>()[i];
          }
          RowGrid grid;
          __builtin_memcpy(&grid, output.data() + r * sizeof grid, sizeof grid);
          VerifyRow(row, grid, output.data() + grid_bytes + r * depth);
        }
      });
}

void CheckNormalizing(const Sets& sets, size_t count, float centre, float spread) {
  BeginCase("normalize_row of %zu values within %g of %g", count, spread, centre);
  constexpr float kEpsilon = 1e-5;
  const GuardedBytes input = UniformFloats(count, centre - spread, centre + spread);
  const GuardedBytes scale = UniformFloats(count, -2, 2), bias = UniformFloats(count, -1, 1);
  const float* row = input.As<float>();
  double mean = 0, variance = 0;
  for (size_t i = 0; i < count; ++i) mean += double{row[i]} / count;
  for (size_t i = 0; i < count; ++i) variance += (row[i] - mean) * (row[i] - mean) / count;
  const double inverse = 1 / std::sqrt(variance + kEpsilon);
  // Rounding the mean costs more, the further it is from zero.
  const double tolerance = 1e-5 + 2e-6 * std::fabs(centre) * inverse;
  ForEachSet(
      sets, input.size(), Agreement::kWithinTolerance,
      [&](const InstructionSet& set, void* output) {
        set.vectors.normalize_row(row, count, scale.As<float>(), bias.As<float>(), kEpsilon,
                                  static_cast<float*>(output));
      },
      [&](const GuardedBytes& output) {
        for (size_t i = 0; i < count; ++i) {
          const double scaled = (row[i] - mean) * inverse * scale.As<float>()[i];
          ExpectNear(output.As<float>()[i], scaled + bias.As<float>()[i], tolerance, i);
        }
      });
}

}  // namespace

void SweepQuantizing(const Sets& sets) {
  for (const size_t channels : {1, 2, 3, 4, 17}) {
    for (const size_t pixels : {0, 1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 511, 512, 513, 1025}) {
      CheckImages(sets, Between(1, 2), channels, pixels);
    }
  }
  for (int i = 0; i < 3; ++i) CheckImages(sets, 2, 3, 12000);
  for (size_t depth = 1; depth <= 100; ++depth) {
    for (const bool is_awkward : {false, false, true}) {
      CheckRows(sets, Between(0, 4), depth, is_awkward);
    }
  }
  for (int i = 0; i < 3; ++i) CheckRows(sets, 200, 385, false);
}

void SweepNormalizing(const Sets& sets) {
  for (size_t count = 1; count <= 800; count += count < 100 ? 1 : 167) {
    CheckNormalizing(sets, count, 0, 1);
    CheckNormalizing(sets, count, 0, 1e-3);
    CheckNormalizing(sets, count, 1000, 1);
    CheckNormalizing(sets, count, 2, 0);
  }
}

}  // namespace fusewright::check
