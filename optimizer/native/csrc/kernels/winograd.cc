#include "kernels/winograd.h"

#include "kernels/winograd_tiling.h"

namespace fusewright {
namespace {

constexpr size_t kTaps = 9;
constexpr int64_t kExactSums = 1 << 25;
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
  const VectorKernels& kernels = set_.vectors;
  const Tiling<kWinogradOutputs> tiling(kernels, patches);
  const Blocks blocks(tiling.Count(), TilesInBlock(inputs_, destination.channels));
  const size_t row_stride = RoundUp(inputs_, 2 * kPanelWidth);
  const size_t position_stride =
      OddLines(blocks.Largest() * row_stride * sizeof(int16_t)) / sizeof(int16_t);
  const size_t pairs = DivideUp(inputs_, 2);
  const uint64_t run = BlockTag::NewRun();

  const auto multiply = [&](size_t block, size_t band) {
    thread_local Transformed transformed;
    const Range tiles = blocks[block];
    auto* positions = Reserve<int16_t>(transformed.positions, kWinogradPositions * position_stride);
    transformed.tag.Ensure(run, block, [&] {
      int16_t* row = positions;
      tiling.ForEachInput(tiles, [&](const uint8_t* corner, size_t line_stride) {
        kernels.transform_input(corner, line_stride, inputs_, patches.padding, row,
                                position_stride);
        row += row_stride;
      });
    });
    for (const Span& span : bands_[band]) {
      const size_t channels = span.channels.count, panels = channels / kPanelWidth;
      Scratch scratch;
      auto* products = scratch.Take<uint32_t>(tiles.count * WinogradTileStride(channels));
      for (size_t position = 0; position < kWinogradPositions; ++position) {
        const int16_t* first = positions + position * position_stride;
        const Rows rows{reinterpret_cast<const uint8_t*>(first), row_stride * sizeof(int16_t),
                        pairs * kQuad};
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
      tiling.Finish<int32_t>(tiles, span.channels, Element::kSum, epilogue, destination,
                             [&](size_t tile, int32_t* corner, size_t line_stride) {
                               kernels.transform_output(
                                   products + tile * WinogradTileStride(channels), channels, corner,
                                   line_stride);
                             });
    }
  };
  const size_t work = destination.rows * destination.channels * patches.Depth() / 2;
  ForEachBlockAndBand(blocks.Count(), 1, bands_.size(), work, parallel_for, multiply);
}

}  // namespace fusewright
