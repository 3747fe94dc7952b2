// The direct algorithm, exact and rounded to int16.
#include "kernels/rounded_product.h"
#include "layer.h"
#include "sweeps.h"

namespace fusewright::check {
namespace {

Layer Matrix(size_t rows, size_t depth, size_t channels) { return {rows, {}, {}, depth, channels}; }

void CheckAsLevels(const Sets& sets, Layer layer) {
  layer.zero_point = AnyZeroPoint();
  CheckLayer(sets, Method::kProduct, layer);
}

void CheckAsBothTypes(const Sets& sets, Layer layer) {
  CheckAsLevels(sets, layer);
  layer.are_floats = true;
  CheckLayer(sets, Method::kProduct, layer);
  CheckLayer(sets, Method::kRounded, layer);
}

void CheckMatrix(const Sets& sets, Layer layer) {
  CheckAsBothTypes(sets, layer);
  layer.has_grids = true;
  CheckLayer(sets, Method::kProduct, layer);
}

void SweepMatrices(const Sets& sets) {
  // Every height of tile with every number of panels.
  for (const size_t channels : kChannelCounts) {
    for (size_t rows = 0; rows <= 13; ++rows) {
      CheckMatrix(sets, Matrix(rows, Between(1, 40), channels));
    }
  }
  for (const size_t rows : {23, 24, 25, 47, 48, 49, 71, 72, 73, 95, 96, 97, 119, 120, 121}) {
    for (const size_t channels : {5, 17, 64}) {
      CheckMatrix(sets, Matrix(rows, Between(1, 20), channels));
    }
  }
  for (size_t depth = 1; depth <= 130; ++depth) CheckMatrix(sets, Matrix(7, depth, 17));
}

// Around what a 16-bit lane holds in runs of 8, 4, 2 and 1 quads, and the most that an int32 does.
void SweepExtremes(const Sets& sets) {
  const auto check = [&](Layer layer, int weight, uint8_t level, uint8_t zero_point) {
    layer.weights.assign(layer.Channels() * layer.Depth(), weight);
    layer.input.assign(layer.InputCount(), level);
    layer.zero_point = zero_point;
    CheckLayer(sets, Method::kProduct, layer);
  };
  for (const int weight : {8, 9, 16, 17, 32, 33, 64, 65, 127}) {
    for (const int sign : {1, -1}) check(Matrix(7, 100, 16), sign * weight, 255, 0);
  }
  // One pair of weights with a total of 128, or of 129.
  for (const int second : {1, 2, -1, -2}) {
    Layer layer = Matrix(3, 64, 16);
    layer.weights.assign(16 * 64, 0);
    layer.weights[70] = second > 0 ? 127 : -127;
    layer.weights[71] = second;
    layer.input.assign(layer.InputCount(), 255);
    CheckLayer(sets, Method::kProduct, layer);
  }
  for (const int weight : {-128, 127}) {
    Layer layer = Matrix(1, kMaxDepth, 2);
    check(layer, weight, 255, 0);
    check(layer, weight, 0, 255);
    layer.has_grids = true;
    check(layer, weight, 255, 0);
  }
}

void SweepWindows(const Sets& sets) {
  for (int i = 0; i < 250; ++i) {
    CheckAsBothTypes(sets, {OneOf<size_t>({1, 1, 2, 3}), AnyAxis(7, 3), AnyAxis(9, 4),
                            OneOf<size_t>({1, 2, 3, 4, 5, 8, 17}),
                            OneOf<size_t>({1, 3, 15, 16, 17, 33}), OneOf<size_t>({1, 1, 2, 3})});
  }
  // Pointwise groups, which are read in place where their depth is whole quads.
  for (const size_t inputs : {1, 4, 6, 8}) {
    for (const size_t outputs : {1, 2, 16, 17, 65}) {
      CheckAsBothTypes(sets, {2, Slide(3, 1), Slide(3, 1), inputs, outputs, 5});
    }
  }
}

// Lines of a window on both sides of each size that the gather moves at once, up to the last byte.
void SweepStems(const Sets& sets) {
  for (const size_t inputs : {1, 3, 4, 7}) {
    for (const int kernel : {1, 2, 3, 4, 5, 7, 8, 11, 12, 16, 17}) {
      for (const int pad : {0, kernel / 2}) {
        const int width = kernel + OneOf({0, 1, 5, 20}), stride = Between(1, 2);
        CheckAsBothTypes(sets, {OneOf<size_t>({1, 2}), Slide(5, 2, 1, Between(1, 2), pad > 0),
                                Slide(width, kernel, stride, 1, pad, pad), inputs, 8});
      }
    }
  }
  CheckAsBothTypes(sets, {1, Slide(21, 7, 2, 1, 3, 3), Slide(32, 7, 2, 1, 3, 3), 3, 32});
}

void CheckPeakSums(const Sets& sets, const Layer& layer) {
  BeginCase("RoundedProduct of %zu factors at their peaks", layer.Depth());
  const GuardedBytes input = Guarded<float>(layer.Depth(), [] { return -1.0f; });
  const std::vector<float> ones(2 * kPanelWidth, 1), zeros(2 * kPanelWidth);
  for (const InstructionSet* set : sets) {
    float sums[2];
    RoundedProduct(*set, layer.ToWeights())
        .Run({input.data(), 1, {}, {}, input.size(), 1, 0},
             {ones.data(), zeros.data(), nullptr, 0, Element::kFloat, 0}, {sums, 1, 2}, InAnyOrder);
    ExpectNear(sums[1], layer.Depth(), 0.02 * layer.Depth(), 1);
  }
}

// Long lines, whose patches are read in place, and whose input is rounded in several pieces.
void SweepSignals(const Sets& sets) {
  for (const int length : {95, 287, 288, 289, 500, 1700}) {
    for (const int dilation : {1, 1, 9}) {
      const Axis x =
          Slide(length, 3, Between(1, 2), dilation, OneOf({0, 1, 400}), OneOf({0, 9, 400}));
      CheckAsBothTypes(sets,
                       {OneOf<size_t>({1, 2}), AnyAxis(2, 1), x, OneOf<size_t>({1, 3, 4}), 17});
    }
  }
  for (const size_t depth : {63, 64, 65}) {
    CheckAsBothTypes(sets, {1, {}, Slide(300, 1), depth, 17});
    CheckAsBothTypes(sets, {2, Slide(40, 1), Slide(9, 1), depth, 3});
  }
  CheckAsBothTypes(sets, {2, Slide(70, 3, 1, 1, 1, 1), Slide(20, 3, 1, 1, 1, 1), 3, 8});
  // Every factor at its peak gives the largest sums.
  for (const size_t depth : {1, 2, 33, 1000, 65536}) {
    Layer layer{1, {}, {}, depth, 2, 1, true};
    layer.weights.assign(2 * depth, -128);
    CheckPeakSums(sets, layer);
  }
}

// Enough work for several tasks: by blocks, by bands, and by both. Three times, so that each
// type gets threads once.
void SweepLarge(const Sets& sets) {
  const Axis same = Slide(10, 3, 1, 1, 1, 1);
  // Weights too large for the cache, so that several gathered blocks are kept.
  CheckAsLevels(sets, {1, Slide(2, 2), Slide(151, 2), 900, 209});
  for (const Layer& layer : {Matrix(300, 50, 81), Matrix(9, 400, 337), Matrix(100, 100, 200),
                             Layer{1, same, same, 9, 70, 3}}) {
    for (int i = 0; i < 3; ++i) CheckAsBothTypes(sets, layer);
  }
}

}  // namespace

void SweepProducts(const Sets& sets) {
  SweepMatrices(sets);
  SweepExtremes(sets);
  SweepWindows(sets);
  SweepStems(sets);
  SweepSignals(sets);
  SweepLarge(sets);
}

}  // namespace fusewright::check
