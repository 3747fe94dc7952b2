#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/language/block_layer.h"
#include "sweeps.h"

namespace fusewright::check {
namespace {

constexpr float kEpsilon = 1e-5f;

struct Form {
  size_t channels, bits, block;
  int reach = 128;  // In 8 bits, the levels lie from this far under the middle to one less above.
};

enum class Values { kRandom, kExtreme, kWithNan };

// With the sum of its terms' sizes, which bounds its rounding.
struct Sum {
  double value, size;
};

class Matrix {
 public:
  Matrix(Form form, size_t depth, Values values)
      : blocks_(DivideUp(depth, form.block)),
        levels_(Guarded<uint8_t>(form.channels * blocks_ * form.block * form.bits / 8,
                                 [&, extreme = OneOf<uint8_t>({0, 255})] {
                                   const int level =
                                       values == Values::kExtreme ? extreme : AnyLevel();
                                   return 128 - form.reach + level * form.reach / 128;
                                 })),
        scales_(UniformFloats(form.channels * blocks_, -0.02f, 0.02f)),
        zeros_(Guarded<uint8_t>(form.channels * blocks_,
                                [&] { return AnyLevel() >> (8 - form.bits); })),
        weights_{form.channels,
                 blocks_,
                 form.block,
                 form.bits,
                 levels_.data(),
                 scales_.As<float>(),
                 OneIn(3) ? zeros_.data() : nullptr} {
    // Short ones that are all near the largest are whole multiples of one unit.
    const bool has_short_scales = !OneIn(3);
    const float least = OneOf({0.0f, 2e-4f, 2e-4f});
    for (size_t i = 0; has_short_scales && i < form.channels * blocks_; ++i) {
      scales_.As<float>()[i] += std::copysign(least, scales_.As<float>()[i]);
      std::memset(scales_.As<float>() + i, 0, 2);
    }
  }

  const BlockWeights& weights() const { return weights_; }

  // Each block of the row, rounded to 8 bits.
  std::vector<double> Rounded(std::vector<float> row) const {
    const size_t block = weights_.block;
    row.resize(blocks_ * block);
    std::vector<double> rounded;
    for (size_t first = 0; first < row.size(); first += block) {
      float peak = 0;
      for (size_t k = first; k < first + block; ++k) peak = std::max(peak, std::fabs(row[k]));
      const float step = std::max(peak / 127, 0x1p-100f), inverse = 1 / step;
      for (size_t k = first; k < first + block; ++k) {
        rounded.push_back(double{std::nearbyint(row[k] * inverse)} * step);
      }
    }
    return rounded;
  }

  Sum Product(const std::vector<double>& row, size_t channel) const {
    Sum sum{};
    for (size_t k = 0, at = channel * row.size(); k < row.size(); ++k, ++at) {
      const int level =
          weights_.bits == 8 ? weights_.levels[at] : weights_.levels[at / 2] >> at % 2 * 4 & 15;
      const size_t block = at / weights_.block;
      const int middle = 1 << (weights_.bits - 1);
      const int zero = weights_.zero_points ? weights_.zero_points[block] : middle;
      sum.value += row[k] * (level - zero) * weights_.scales[block];
      sum.size += std::fabs(row[k] * middle * weights_.scales[block]);
    }
    return sum;
  }

 private:
  size_t blocks_;
  GuardedBytes levels_, scales_, zeros_;
  BlockWeights weights_;
};

double RootMeanSquare(const float* row, size_t count) {
  double squares = 0;
  for (size_t i = 0; i < count; ++i) squares += double{row[i]} * row[i];
  return std::sqrt(squares / count + kEpsilon);
}

// Appends one row's results, before any residual.
void AppendNaiveRow(const BlockRecipe& recipe, const std::vector<Matrix>& matrices,
                    const float* input, std::vector<Sum>& output) {
  std::vector<float> row(input, input + recipe.depth);
  const double rms = recipe.norm.gain ? RootMeanSquare(input, recipe.depth) : 1;
  for (size_t k = 0; recipe.norm.gain && k < row.size(); ++k) row[k] *= recipe.norm.gain[k];
  std::vector<Sum> sums;
  for (const Matrix& matrix : matrices) {
    const std::vector<double> rounded = matrix.Rounded(row);
    for (size_t channel = 0; channel < matrix.weights().channels; ++channel) {
      const Sum sum = matrix.Product(rounded, channel);
      const double bias = recipe.bias ? recipe.bias[sums.size()] : 0;
      sums.push_back({sum.value / rms + bias, sum.size / rms + 1});
    }
  }
  if (!recipe.gate) return static_cast<void>(output.insert(output.end(), sums.begin(), sums.end()));
  for (size_t i = 0, half = sums.size() / 2; i < half; ++i) {
    const double g = sums[i].value, up = sums[half + i].value;
    const double slope = recipe.gate->linear * g + recipe.gate->cubic * g * g * g;
    // The last term is for the kernel's exponential.
    const double size = 2 * sums[i].size * std::fabs(up) + sums[half + i].size * std::fabs(g);
    output.push_back({g / (1 + std::exp(-slope)) * up, size + 8 * std::fabs(g * up) + 1});
  }
}

void Check(const Sets& sets, size_t rows, size_t depth, const std::vector<Form>& forms,
           bool is_gated = false, Values values = Values::kRandom) {
  BeginCase(
      "BlockLayer of %zu rows, depth %zu, %zu matrices from %zu channels of %zu bits in "
      "blocks of %zu, gated %d, values %d",
      rows, depth, forms.size(), forms[0].channels, forms[0].bits, forms[0].block, is_gated,
      static_cast<int>(values));
  std::vector<Matrix> matrices;
  BlockRecipe recipe{depth, {}, nullptr, {nullptr, kEpsilon}, {}};
  size_t all_channels = 0;
  for (const Form form : forms) {
    recipe.matrices.push_back(matrices.emplace_back(form, depth, values).weights());
    all_channels += form.channels;
  }
  const size_t channels = is_gated ? forms[0].channels : all_channels;
  const GuardedBytes input = UniformFloats(rows * depth, -2, 2), gain = UniformFloats(depth, -2, 2);
  const GuardedBytes bias = UniformFloats(all_channels, -1, 1);
  const GuardedBytes residual = UniformFloats(rows * channels, -1, 1);
  if (values == Values::kExtreme) std::fill_n(input.As<float>(), rows * depth, OneOf({-1.f, 1.f}));
  if (values == Values::kWithNan) input.As<float>()[Between(0, depth - 1)] = OneOf({NAN, INFINITY});
  if (rows > 1) std::fill_n(input.As<float>() + depth, std::min<size_t>(depth, 32), 0.0f);
  if (OneIn(2)) recipe.bias = bias.As<float>();
  if (values != Values::kExtreme && OneIn(2)) recipe.norm.gain = gain.As<float>();
  if (is_gated) recipe.gate = OneOf<BlockRecipe::Gate>({{1, 0}, {1.6f, 0.07f}});
  const float* added = OneIn(2) ? residual.As<float>() : nullptr;

  std::vector<Sum> expected;
  for (size_t row = 0; row < rows; ++row) {
    AppendNaiveRow(recipe, matrices, input.As<float>() + row * depth, expected);
  }
  ForEachSet(
      sets, expected.size() * sizeof(float), Agreement::kWithinTolerance,
      [&](const InstructionSet& set, void* output) {
        BlockLayer(set.language, recipe)
            .Run(input.As<float>(), rows, added, static_cast<float*>(output), InAnyOrder);
      },
      [&](const GuardedBytes& output) {
        for (size_t i = 0; i < expected.size(); ++i) {
          const float got = output.As<float>()[i];
          if (values == Values::kWithNan && i < channels) {
            Expect(std::isnan(got), "a row that is not finite gave a number");
          } else {
            ExpectNear(got, expected[i].value + (added ? added[i] : 0), 1e-6 * expected[i].size, i);
          }
        }
      });
}

Form AnyForm(size_t channels) {
  return {channels, OneOf<size_t>({4, 8}), OneOf<size_t>({16, 32, 64}), OneOf({128, 128, 32, 12})};
}

// On both sides of what fits in 6 bits, and of what a 16-bit lane holds of a block.
void SweepNarrowLevels(const Sets& sets) {
  for (const int reach : {4, 5, 8, 9, 16, 17, 18, 32, 33}) {
    for (const size_t block : {16, 32, 64, 128}) {
      for (size_t i = 0; i < 8; ++i) {
        Check(sets, 1 + i % 2 * 2, block, {{16, 8, block, reach}}, false, Values::kExtreme);
      }
      for (const size_t rows : {1, 7}) Check(sets, rows, 3 * block - 1, {{33, 8, block, reach}});
    }
  }
}

}  // namespace

void SweepBlockLayers(const Sets& sets) {
  SweepNarrowLevels(sets);
  for (const size_t bits : {4, 8}) {
    for (size_t rows = 0; rows <= 3 * kMaxTileRows; ++rows) Check(sets, rows, 96, {{33, bits, 32}});
    for (const size_t block : {16, 32, 48, 64, 128, 256}) {
      for (const size_t depth : {size_t{1}, block - 1, block, block + 1, 3 * block}) {
        for (const size_t rows : {1, 5}) Check(sets, rows, depth, {{17, bits, block}});
      }
      // The largest sums of each sign, which would show an overflow.
      for (int i = 0; i < 12; ++i)
        Check(sets, 1 + i % 2 * 2, block, {{16, bits, block}}, false, Values::kExtreme);
    }
    // Around as many blocks as a vector has lanes.
    for (const size_t blocks : {3, 4, 5, 7, 8, 9, 15, 16, 17, 33})
      Check(sets, 2, blocks * 16, {{5, bits, 16}});
    for (size_t panels = 5; panels <= 2 * kStreams + 1; ++panels) {
      Check(sets, 1, 64, {{panels * kPanelWidth - panels % 2, bits, 32}});
    }
  }
  for (const size_t channels : kChannelCounts) {
    for (const size_t rows : {1, 7}) {
      Check(sets, rows, 40, {AnyForm(channels)});
      Check(sets, rows, 64, {AnyForm(channels), AnyForm(channels)}, true);
      Check(sets, rows, 64, {AnyForm(channels), AnyForm(3), AnyForm(rows == 1 ? 130 : 34)});
    }
    Check(sets, 3, 70, {AnyForm(channels)}, false, Values::kWithNan);
  }
  // Several tasks, and several bands of rows.
  Check(sets, 1, 512, {AnyForm(400), AnyForm(400)}, true);
  Check(sets, 70, 4096, {AnyForm(3), AnyForm(2)});
}

void SweepRmsNorm(const Sets& sets) {
  for (const size_t count : kChannelCounts) {
    BeginCase("RMSNorm of %zu values", count);
    const float peak = OneOf({0.0f, 1e-3f, 1.0f, 1e4f});
    const GuardedBytes row = UniformFloats(count, -peak, peak), gain = UniformFloats(count, -2, 2);
    const double rms = RootMeanSquare(row.As<float>(), count);
    ForEachSet(
        sets, count * sizeof(float), Agreement::kWithinTolerance,
        [&](const InstructionSet& set, void* output) {
          set.language.normalize(row.As<float>(), count, {gain.As<float>(), kEpsilon},
                                 static_cast<float*>(output));
        },
        [&](const GuardedBytes& output) {
          for (size_t i = 0; i < count; ++i) {
            ExpectNear(output.As<float>()[i], row.As<float>()[i] / rms * gain.As<float>()[i], 1e-5,
                       i);
          }
        });
  }
}

}  // namespace fusewright::check
