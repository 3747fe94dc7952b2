// A block's share of the product, and how it lies in shared memory.
//
// The depth passes through in slices. A stage holds one slice: a line of 64 bytes for each of the
// tile's rows of input, and then one for each of its columns of weights.
#pragma once

#include "runs.cuh"

namespace fusewright {

constexpr int kLanes = 32;
constexpr int kSliceBytes = 64, kChunksInLine = kSliceBytes / kChunkBytes;
// Four lanes share a row of a warp's sums, so each has 16 columns: a chunk of levels.
constexpr int kWarpColumns = 64, kLanesInRow = 4, kLaneColumns = kWarpColumns / kLanesInRow;

template <int Rows, int Columns, int WarpRows, int Stages>
struct Tile {
  static constexpr int kRows = Rows, kColumns = Columns, kWarpRows = WarpRows, kStages = Stages;
  static constexpr int kWarpsAcross = Columns / kWarpColumns;
  static constexpr int kThreads = Rows / WarpRows * kWarpsAcross * kLanes;
  static constexpr int kStageBytes = (Rows + Columns) * kSliceBytes;
};

// The chunks of a line are swizzled, so that the same chunk of 8 lines covers all 32 banks.
DEVICE Word PlaceInStage(Word line, Word chunk) {
  return line * kSliceBytes + (chunk ^ (line / 2 % kChunksInLine)) * kChunkBytes;
}

// An mma leaves a lane with 2 columns of every 8. The weights enter a stage in such an order that
// those are runs of neighbouring channels, which the lane can store without any exchange.
template <int RunLength>
DEVICE Word ChannelOfColumn(Word column) {
  const Word lane = column / 2 % kLanesInRow, own = column % kWarpColumns / 8 * 2 + column % 2;
  const Word run = own / RunLength * kLanesInRow + lane;
  return column / kWarpColumns * kWarpColumns + run * RunLength + own % RunLength;
}

// Where a block's tile starts. Blocks that run together read the same rows.
struct Corner {
  Word row, group, column;
};

template <typename Tile>
DEVICE Corner CornerOfBlock(const Arguments& arguments) {
  const Word across = static_cast<Word>(arguments.padded_outputs) / Tile::kColumns;
  const Word groups = arguments.groups, band = blockIdx.x / across;
  return {band / groups * Tile::kRows, band % groups, blockIdx.x % across * Tile::kColumns};
}

}  // namespace fusewright
