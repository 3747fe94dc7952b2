#include "kernels/byte_winograd.h"

#include <cstdlib>
#include <numeric>

#include "kernels/rounding.h"
#include "kernels/winograd_tiling.h"

namespace fusewright {
namespace {

constexpr size_t kTaps = 9, kPositions = kByteWinogradPositions;
constexpr size_t kBlockTiles = 48;
constexpr int kMiddle = 128;
// G times 2.
constexpr int16_t kG[4][3] = {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}};

// From one channel's [tap][input] to its levels at one position. Returns what a level is worth.
float RoundWeights(const int8_t* taps, size_t inputs, size_t position, int8_t* levels) {
  std::vector<int16_t> row(inputs);
  for (size_t tap = 0; tap < kTaps; ++tap, taps += inputs) {
    const int16_t factor = kG[position / 4][tap / 3] * kG[position % 4][tap % 3];
    for (size_t i = 0; factor && i < inputs; ++i) row[i] += factor * taps[i];
  }
  int peak = INT8_MAX;
  for (const int16_t weight : row) peak = std::max(peak, std::abs(weight));
  const float step = static_cast<float>(peak) / INT8_MAX;
  for (size_t i = 0; i < inputs; ++i) {
    levels[i] = static_cast<int8_t>(row[i] / step + kRounder - kRounder);
  }
  return step / 4;
}

}  // namespace

bool ByteWinograd::Suits(const Weights& weights) {
  return weights.AreBytes() && weights.groups == 1 && weights.channels >= kPanelWidth &&
         weights.depth / kTaps >= 2 * kPanelWidth;
}

ByteWinograd::ByteWinograd(const InstructionSet& set, const Weights& weights)
    : set_(set),
      inputs_(weights.depth / kTaps),
      bands_(CutIntoBands(weights.channels, 1, set.vectors.panels_at_once)) {
  const size_t width = RoundUp(inputs_, kQuad);
  std::vector<int8_t> taps(kMaxPanels * kPanelWidth * weights.depth), rows(kPanelWidth * width);
  Buffer packed;
  for (Band& band : bands_) {
    for (Span& span : band) {
      span.packed = parts_.size();
      for (size_t column = 0; column < span.channels.count; ++column) {
        weights.read(span.channels.first + column, &taps[column * weights.depth]);
      }
      for (size_t position = 0; position < kPositions; ++position) {
        parts_.push_back({packed.size(), steps_.size()});
        for (size_t column = 0; column < span.channels.count; ++column) {
          int8_t* row = &rows[column % kPanelWidth * width];
          steps_.push_back(RoundWeights(&taps[column * weights.depth], inputs_, position, row));
          initial_.push_back((set.input_shift - kMiddle) * std::accumulate(row, row + width, 0));
          if ((column + 1) % kPanelWidth == 0) set.pack(rows.data(), width, packed);
        }
      }
    }
  }
  packed_ = Packed(packed);
}

void ByteWinograd::Run(const Patches& patches, const Epilogue& epilogue,
                       const Destination& destination, const ParallelFor& parallel_for) const {
  struct Transformed {
    BlockTag tag;
    Buffer levels, steps;
  };
  const VectorKernels& kernels = set_.vectors;
  const Tiling<2> tiling(kernels, patches);
  const Blocks blocks(tiling.Count(), kBlockTiles);
  const size_t row_stride = RoundUp(inputs_, kPanelWidth);
  const size_t position_stride = OddLines(blocks.Largest() * row_stride);
  const uint64_t run = BlockTag::NewRun();

  const auto multiply = [&](size_t block, size_t band) {
    thread_local Transformed transformed;
    const Range tiles = blocks[block];
    auto* levels = Reserve<uint8_t>(transformed.levels, kPositions * position_stride);
    auto* steps = Reserve<float>(transformed.steps, kPositions * blocks.Largest());
    transformed.tag.Ensure(run, block, [&] {
      Scratch scratch;
      auto* wide = scratch.Take<int16_t>(kPositions * inputs_);
      size_t tile = 0;
      tiling.ForEachInput(tiles, [&](const uint8_t* corner, size_t line_stride) {
        kernels.spread_bytes(corner, line_stride, inputs_, patches.padding, wide,
                             levels + tile * row_stride, position_stride,
                             steps + tile * kPositions);
        ++tile;
      });
    });
    for (const Span& span : bands_[band]) {
      const size_t channels = span.channels.count, stride = kPositions * channels + kPanelWidth;
      Scratch scratch;
      auto* sums = scratch.Take<int32_t>(tiles.count * stride);
      for (size_t position = 0; position < kPositions; ++position) {
        const Part part = parts_[span.packed + position];
        set_.multiply({levels + position * position_stride, row_stride, inputs_},
                      &packed_[part.packed], &initial_[part.channels], kBareSums,
                      {sums + position * channels,
                       stride,
                       {},
                       nullptr,
                       tiles.count,
                       0,
                       channels / kPanelWidth});
      }
      const float* weight_steps = &steps_[parts_[span.packed].channels];
      tiling.Finish<float>(tiles, span.channels, Element::kFloat, epilogue, destination,
                           [&](size_t tile, float* corner, size_t line_stride) {
                             kernels.collect_floats(sums + tile * stride, channels,
                                                    steps + tile * kPositions, weight_steps, corner,
                                                    line_stride);
                           });
    }
  };
  const size_t work = destination.rows * destination.channels * patches.Depth() / 2;
  ForEachBlockAndBand(blocks.Count(), 1, bands_.size(), work, parallel_for, multiply);
}

}  // namespace fusewright
