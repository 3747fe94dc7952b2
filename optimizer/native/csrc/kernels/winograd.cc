#include "kernels/winograd.h"

#include "kernels/scratch.h"

namespace fusewright {
namespace {

constexpr size_t kTaps = 9;
constexpr int64_t kExactSums = 1 << 25;
// So many tiles' sums stay in L1 until the epilogue has read them.
constexpr size_t kTilesToFinish = 3;

// A block's transformed inputs stay in L2 while the weights pass over them. Weights that do not
// stay there come from memory for each block, which a larger one repays if it fits.
size_t TilesInBlock(size_t inputs, size_t channels) {
  constexpr size_t kFew = 24, kMany = 48;
  const size_t row_bytes = kWinogradPositions * inputs * sizeof(int16_t);
  return channels * row_bytes > CacheBytes() / 3 && kMany * row_bytes <= CacheBytes() / 2 ? kMany
                                                                                          : kFew;
}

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

  // Calls visit(image, line, column, count) for up to `most` tiles that lie side by side.
  template <typename Visit>
  void ForEachRun(Range tiles, size_t most, Visit visit) const {
    size_t image = tiles.first / across / down;
    size_t line = tiles.first / across % down, column = tiles.first % across;
    for (size_t left = tiles.count, count; left > 0; left -= count) {
      count = std::min({left, across - column, most});
      visit(image, line * kWinogradOutputs, column * kWinogradOutputs, count);
      if ((column += count) < across) continue;
      column = 0;
      if (++line < down) continue;
      line = 0;
      ++image;
    }
  }
};

bool Winograd::Suits(const Weights& weights) {
  const bool fills_vectors = std::min(weights.channels, weights.depth / kTaps) >= kPanelWidth;
  if (weights.AreFloats() || weights.groups != 1 || !fills_vectors) return false;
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
      zero_point_(weights.input_zero_point),
      bands_(CutIntoBands(weights.channels, 1, set.vectors.panels_at_once)) {
  const size_t width = RoundUp(inputs_, 2);
  Buffer packed;
  packed.reserve(DivideUp(weights.channels, kPanelWidth) * kWinogradPositions * width / 2);
  std::vector<int8_t> taps(kMaxPanels * kPanelWidth * weights.depth);
  std::vector<int16_t> rows;
  for (Band& band : bands_) {
    for (Span& span : band) {
      span.packed = packed.size();
      const size_t channels = span.channels.count;
      for (size_t column = 0; column < channels; ++column) {
        weights.read(span.channels.first + column, &taps[column * weights.depth]);
      }
      for (size_t position = 0; position < kWinogradPositions; ++position) {
        rows.assign(channels * width, 0);
        for (size_t column = 0; column < channels; ++column) {
          TransformWeights(&taps[column * weights.depth], inputs_, position, &rows[column * width]);
        }
        for (size_t column = 0; column < channels; column += kPanelWidth) {
          PackQuads(reinterpret_cast<const int8_t*>(&rows[column * width]), width * sizeof(int16_t),
                    packed);
        }
      }
    }
  }
  packed_ = Packed(packed);
}

void Winograd::Run(const Patches& patches, const Epilogue& epilogue, const Destination& destination,
                   const ParallelFor& parallel_for) const {
  struct Transformed {
    BlockTag tag;
    Buffer positions;
  };
  Tiling tiling{patches, DivideUp(patches.y.output, kWinogradOutputs),
                DivideUp(patches.x.output, kWinogradOutputs), RoundUp(inputs_, 2 * kPanelWidth), 0};
  const Blocks blocks(tiling.Count(), TilesInBlock(inputs_, destination.channels));
  // An odd number of cache lines, so that a tile's 36 rows do not fight over one set of the cache.
  tiling.position_stride = RoundUp(blocks.Largest() * tiling.row_stride, 64) + 32;
  const size_t pairs = DivideUp(inputs_, 2);
  const uint64_t run = BlockTag::NewRun();

  const auto multiply = [&](size_t block, size_t band) {
    thread_local Transformed transformed;
    const Range tiles = blocks[block];
    auto* positions =
        Reserve<int16_t>(transformed.positions, kWinogradPositions * tiling.position_stride);
    transformed.tag.Ensure(run, block, [&] { TransformInputs(tiling, tiles, positions); });
    for (const Span& span : bands_[band]) {
      const size_t channels = span.channels.count, panels = channels / kPanelWidth;
      Scratch scratch;
      auto* products = scratch.Take<uint32_t>(tiles.count * WinogradTileStride(channels));
      for (size_t position = 0; position < kWinogradPositions; ++position) {
        const int16_t* first = positions + position * tiling.position_stride;
        const Rows rows{reinterpret_cast<const uint8_t*>(first),
                        tiling.row_stride * sizeof(int16_t), pairs * kQuad};
        set_.multiply_pairs(rows, &packed_[span.packed + position * panels * pairs], nullptr,
                            kBareSums,
                            {products + position * channels,
                             WinogradTileStride(channels),
                             {},
                             nullptr,
                             tiles.count,
                             0,
                             panels});
      }
      FinishTiles(tiling, tiles, products, span.channels, epilogue, destination);
    }
  };
  const size_t work = destination.rows * destination.channels * patches.Depth() / 2;
  ForEachBlockAndBand(blocks.Count(), 1, bands_.size(), work, parallel_for, multiply);
}

// A tile that hangs over the image's edge is copied into a padded one first.
void Winograd::TransformInputs(const Tiling& tiling, Range tiles, int16_t* positions) const {
  constexpr int64_t kSide = kWinogradInputs;
  const Axis y = tiling.patches.y, x = tiling.patches.x;
  const int64_t pixel = inputs_;
  Scratch scratch;
  uint8_t* padded = scratch.Take<uint8_t>(kWinogradPositions * pixel);
  tiling.ForEachRun(
      tiles, tiles.count, [&](size_t image, int64_t line, int64_t column, size_t count) {
        const int64_t top = y.Start(line), above = std::max<int64_t>(-top, 0);
        const int64_t lines = std::min(y.input - top, kSide) - above;
        for (int64_t left = x.Start(column); count > 0; --count, left += kWinogradOutputs) {
          const int64_t before = std::max<int64_t>(-left, 0);
          const int64_t columns = std::min(x.input - left, kSide) - before;
          const uint8_t* corner = padded;
          size_t stride = kSide * pixel;
          if (lines > 0 && columns > 0) {
            corner = tiling.patches.images +
                     ((image * y.input + top + above) * x.input + left + before) * pixel;
            stride = x.input * pixel;
          }
          if (lines < kSide || columns < kSide) {
            std::memset(padded, zero_point_, kWinogradPositions * pixel);
            if (corner != padded) {
              set_.vectors.copy_rows(padded + (above * kSide + before) * pixel, kSide * pixel,
                                     corner, stride, lines, columns * pixel);
            }
            corner = padded;
            stride = kSide * pixel;
          }
          set_.vectors.transform_input(corner, stride, pixel, zero_point_, positions,
                                       tiling.position_stride);
          positions += tiling.row_stride;
        }
      });
}

// Tiles that lie side by side give four lines of sums, on which the epilogue runs while in L1.
void Winograd::FinishTiles(const Tiling& tiling, Range tiles, const uint32_t* products,
                           Range channels, const Epilogue& epilogue,
                           const Destination& destination) const {
  constexpr size_t kLinePanels = kTilesToFinish * kWinogradOutputs * kMaxPanels;
  constexpr size_t kLineStride = (kLinePanels + 1) * kPanelWidth;
  alignas(CacheLine) int32_t sums[kWinogradOutputs * kLineStride];
  const size_t tile_width = kWinogradOutputs * channels.count;
  const int64_t height = tiling.patches.y.output, width = tiling.patches.x.output;
  const size_t most = kLinePanels * kPanelWidth / tile_width;
  tiling.ForEachRun(tiles, most, [&](size_t image, int64_t top, int64_t left, size_t count) {
    for (size_t i = 0; i < count; ++i, products += WinogradTileStride(channels.count)) {
      set_.vectors.transform_output(products, channels.count, sums + i * tile_width, kLineStride);
    }
    const size_t pixels = std::min<size_t>(count * kWinogradOutputs, width - left);
    const size_t corner = (image * height + top) * width + left;
    for (size_t i = 0; i < std::min<size_t>(kWinogradOutputs, height - top); ++i) {
      const Range rows{corner + i * width, pixels};
      WithTarget(destination, epilogue.type, rows, channels, [&](const Target& target) {
        set_.vectors.finish(sums + i * kLineStride, Element::kSum, channels.count, epilogue,
                            target);
      });
    }
  });
}

}  // namespace fusewright
