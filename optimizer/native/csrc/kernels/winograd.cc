#include "kernels/winograd.h"

namespace fusewright {
namespace {

constexpr size_t kTaps = 9;
constexpr int64_t kExactSums = 1 << 25;
// A block's transformed inputs stay in L2 while the weights pass over them.
constexpr size_t kBlockTiles = 24, kMaxBlockTiles = kBlockTiles + kBlockTiles / 2;

// G times 24. The last row would be 24 too, which overflows; the output transform has its other 4.
constexpr int16_t kG[kWinogradInputs][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                            {1, 2, 4}, {1, -2, 4},   {0, 0, 6}};

// From one channel's [tap][input] to its row at one position.
void TransformWeights(const int8_t* taps, size_t inputs, size_t position, int16_t* __restrict row) {
  const int16_t *down = kG[position / kWinogradInputs], *across = kG[position % kWinogradInputs];
  for (size_t tap = 0; tap < kTaps; ++tap, taps += inputs) {
    const int16_t factor = down[tap / 3] * across[tap % 3];
    for (size_t input = 0; factor && input < inputs; ++input) row[input] += factor * taps[input];
  }
}

}  // namespace

struct Winograd::Tiling {
  const Patches& patches;
  size_t down, across;
  size_t row_stride, position_stride;  // Of the transformed inputs, in elements.

  size_t Count() const { return patches.batch * down * across; }
  size_t Image(size_t tile) const { return tile / across / down; }
  int64_t Line(size_t tile) const { return tile / across % down * kWinogradOutputs; }
  int64_t Column(size_t tile) const { return tile % across * kWinogradOutputs; }
};

bool Winograd::Suits(const Weights& weights) {
  const bool fills_vectors = std::min(weights.channels, weights.depth / kTaps) >= kPanelWidth;
  if (weights.are_floats || weights.groups != 1 || !fills_vectors) return false;
  const int64_t below = weights.input_zero_point, above = 255 - below;
  std::vector<int8_t> row(weights.depth);
  for (size_t channel = 0; channel < weights.channels; ++channel) {
    weights.read(channel, row.data());
    int32_t positive = 0, negative = 0;
    for (const int8_t weight : row) {
      positive += std::max<int32_t>(weight, 0);
      negative -= std::min<int32_t>(weight, 0);
    }
    const int64_t highest = above * positive + below * negative;
    if (std::max(highest, above * negative + below * positive) >= kExactSums) return false;
  }
  return true;
}

Winograd::Winograd(const InstructionSet& set, const Weights& weights)
    : set_(set),
      inputs_(weights.depth / kTaps),
      padding_(inputs_, weights.input_zero_point),
      bands_(CutIntoBands(weights.channels, 1, 1)) {
  const size_t width = RoundUp(inputs_, 2);
  packed_.reserve(DivideUp(weights.channels, kPanelWidth) * kWinogradPositions * width / 2);
  std::vector<int8_t> taps(kPanelWidth * weights.depth);
  std::vector<int16_t> rows;
  for (Band& band : bands_) {
    for (Span& span : band) {
      span.packed = packed_.size();
      for (size_t column = 0; column < kPanelWidth; ++column) {
        weights.read(span.channels.first + column, &taps[column * weights.depth]);
      }
      for (size_t position = 0; position < kWinogradPositions; ++position) {
        rows.assign(kPanelWidth * width, 0);
        for (size_t column = 0; column < kPanelWidth; ++column) {
          TransformWeights(&taps[column * weights.depth], inputs_, position, &rows[column * width]);
        }
        PackQuads(reinterpret_cast<const int8_t*>(rows.data()), width * sizeof(int16_t), packed_);
      }
    }
  }
}

void Winograd::Run(const Patches& patches, const Epilogue& epilogue, const Destination& destination,
                   const ParallelFor& parallel_for) const {
  struct Scratch {
    BlockTag tag;
    Buffer positions, products;
  };
  Tiling tiling{patches, DivideUp(patches.y.output, kWinogradOutputs),
                DivideUp(patches.x.output, kWinogradOutputs), RoundUp(inputs_, kPanelWidth), 0};
  const Blocks blocks{tiling.Count(), kBlockTiles};
  // An odd number of cache lines, so that a tile's 36 rows do not fight over one set of the cache.
  tiling.position_stride = RoundUp(blocks.Largest() * tiling.row_stride, 64) + 32;
  const size_t pairs = DivideUp(inputs_, 2);
  const uint64_t run = BlockTag::NewRun();

  const auto multiply = [&](size_t block, size_t band) {
    thread_local Scratch scratch;
    const Range tiles = blocks[block];
    auto* positions =
        Reserve<int16_t>(scratch.positions, kWinogradPositions * tiling.position_stride);
    auto* products =
        Reserve<uint32_t>(scratch.products, kMaxBlockTiles * kWinogradPositions * kPanelWidth);
    scratch.tag.Ensure(run, block, [&] { TransformInputs(tiling, tiles, positions); });
    for (const Span& span : bands_[band]) {
      for (size_t position = 0; position < kWinogradPositions; ++position) {
        const int16_t* first = positions + position * tiling.position_stride;
        const Rows rows{reinterpret_cast<const uint8_t*>(first),
                        tiling.row_stride * sizeof(int16_t), pairs * kQuad};
        set_.multiply_pairs(rows, tiles.count, &packed_[span.packed + position * pairs],
                            products + position * kPanelWidth);
      }
      FinishTiles(tiling, tiles, products, span.channels, epilogue, destination);
    }
  };
  const size_t work = destination.rows * destination.channels * patches.Depth() / 2;
  ForEachBlockAndBand(blocks.Count(), bands_.size(), work, parallel_for, multiply);
}

void Winograd::TransformInputs(const Tiling& tiling, Range tiles, int16_t* positions) const {
  const Axis y = tiling.patches.y, x = tiling.patches.x;
  for (size_t tile = tiles.first; tile < tiles.end(); ++tile, positions += tiling.row_stride) {
    const uint8_t* image = tiling.patches.images + tiling.Image(tile) * y.input * x.input * inputs_;
    const int64_t top = y.Start(tiling.Line(tile)), left = x.Start(tiling.Column(tile));
    const uint8_t *pixels[kWinogradPositions], **pixel = pixels;
    for (int64_t line = top; line < top + int64_t{kWinogradInputs}; ++line) {
      for (int64_t column = left; column < left + int64_t{kWinogradInputs}; ++column) {
        const bool is_inside = y.Contains(line) && x.Contains(column);
        *pixel++ = is_inside ? image + (line * x.input + column) * inputs_ : padding_.data();
      }
    }
    set_.vectors.transform_input(pixels, inputs_, padding_[0], positions, tiling.position_stride);
  }
}

// Tiles that lie side by side give four lines of sums, on which the epilogue runs while in L1.
void Winograd::FinishTiles(const Tiling& tiling, Range tiles, const uint32_t* products,
                           Range channels, const Epilogue& epilogue,
                           const Destination& destination) const {
  constexpr size_t kTileStride = kWinogradOutputs * kPanelWidth;
  constexpr size_t kLineStride = kMaxBlockTiles * kTileStride + kPanelWidth;
  alignas(CacheLine) int32_t sums[kWinogradOutputs * kLineStride];
  const int64_t height = tiling.patches.y.output, width = tiling.patches.x.output;
  for (size_t tile = tiles.first; tile < tiles.end();) {
    const int64_t top = tiling.Line(tile), left = tiling.Column(tile);
    const size_t count = std::min(tiles.end() - tile, tiling.across - tile % tiling.across);
    for (size_t i = 0; i < count; ++i, products += kWinogradPositions * kPanelWidth) {
      set_.vectors.transform_output(products, sums + i * kTileStride, kLineStride);
    }
    const size_t pixels = std::min<size_t>(count * kWinogradOutputs, width - left);
    const size_t corner = (tiling.Image(tile) * height + top) * width + left;
    for (size_t i = 0; i < std::min<size_t>(kWinogradOutputs, height - top); ++i) {
      const Range rows{corner + i * width, pixels};
      WithTarget(destination, epilogue.type, rows, channels, [&](const Target& target) {
        set_.vectors.finish(sums + i * kLineStride, Element::kSum, kPanelWidth, epilogue, target);
      });
    }
    tile += count;
  }
}

}  // namespace fusewright
