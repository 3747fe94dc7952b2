// A warp's part of a tile: its sums, which stay in registers from the first slice to the output.
#pragma once

#include "epilogue.cuh"
#include "tile.cuh"

namespace fusewright {

template <typename Tile, typename Epilogue>
class Warp {
 public:
  // One chunk of the output.
  static constexpr int kRunLength = kChunkBytes / kBytesOf<Epilogue::kOutput>;
  // An mma gives 16 rows of 8 columns, over half the depth of a slice.
  static constexpr int kDown = Tile::kWarpRows / 16, kAcross = kWarpColumns / 8;

  struct Fragments {
    Word levels[kDown][4];
    Word weights[kAcross / 2][4];
  };

  DEVICE Warp(const Arguments& arguments, const Corner& corner) : arguments_(arguments) {
    const Word warp = threadIdx.x / kLanes, lane = threadIdx.x % kLanes;
    const Word row = warp / Tile::kWarpsAcross * Tile::kWarpRows;
    const Word column = warp % Tile::kWarpsAcross * kWarpColumns;
    levels_place_ = PlaceInStage(row + lane % 16, lane / 16);
    weights_place_ = PlaceInStage(Tile::kRows + column + lane / 16 * 8 + lane % 8, lane / 8 % 2);
    const Word in_group = corner.column + column + lane % kLanesInRow * kRunLength;
    row_ = corner.row + row + lane / kLanesInRow;
    channel_ = corner.group * arguments.group_outputs + in_group;
    channels_left_ = arguments.group_outputs - static_cast<int>(in_group);
  }

  // The sums start from the input's zero point, so the tensor cores can take the levels as they
  // are.
  DEVICE void Start() {
    UNROLLED for (int run = 0; run < kRuns; ++run) {
      const auto first =
          Load<Element::kSum>(arguments_.first_sums, ChannelOf(run), ChannelsFrom(run));
      UNROLLED for (int row = 0; row < kRows; ++row) {
        UNROLLED for (int i = 0; i < kRunLength; ++i) Sum(row, run, i) = first.words[i];
        // A shallow layer would otherwise spend as long on its residual as on its input.
        if (Epilogue::kOperand == Element::kLevel && Valid(row, run) > 0) {
          Prefetch(static_cast<const Byte*>(arguments_.operand) + InOperand(row, run));
        }
      }
    }
  }

  DEVICE void Read(Fragments& to, Word stage, int half) const {
    constexpr int kLinesBytes = 16 * kSliceBytes;
    const Word flip = half * 2 * kChunkBytes;  // Two chunks on, whatever the swizzle.
    UNROLLED for (int i = 0; i < kDown; ++i) {
      LoadMatrices(to.levels[i], stage + (levels_place_ ^ flip) + i * kLinesBytes);
    }
    UNROLLED for (int i = 0; i < kAcross / 2; ++i) {
      LoadMatrices(to.weights[i], stage + (weights_place_ ^ flip) + i * kLinesBytes);
    }
  }

  DEVICE void Multiply(const Fragments& from) {
#if __CUDA_ARCH__ >= 800
    UNROLLED for (int down = 0; down < kDown; ++down) {
      UNROLLED for (int across = 0; across < kAcross; ++across) {
        const Word* weights = from.weights[across / 2] + across % 2 * 2;
        Mma16x8x32(sums_[down][across], from.levels[down], weights[0], weights[1]);
      }
    }
#else
    // The same fragments in quarters. The depth is outermost, so that no mma waits for the last.
    UNROLLED for (int deep = 0; deep < 2; ++deep) {
      UNROLLED for (int row = 0; row < kRows; ++row) {
        UNROLLED for (int across = 0; across < kAcross; ++across) {
          int* sums = sums_[row / 2][across] + row % 2 * 2;
          Mma8x8x16(sums[0], sums[1], from.levels[row / 2][deep * 2 + row % 2],
                    from.weights[across / 2][across % 2 * 2 + deep]);
        }
      }
    }
#endif
  }

  DEVICE void Finish() {
    UNROLLED for (int run = 0; run < kRuns; ++run) {
      if constexpr (Epilogue::kOutput == Element::kSum) {
        UNROLLED for (int row = 0; row < kRows; ++row) Store(SumsOf(row, run), row, run);
      } else {
        FinishRun(run);
      }
    }
  }

 private:
  // A lane has every eighth row, and every fourth run of each.
  static constexpr int kRows = 2 * kDown, kRuns = kLaneColumns / kRunLength;
  static constexpr int kRunsApart = kLanesInRow * kRunLength;
  using Operand = Run<Epilogue::kOperand, kRunLength>;

  // Operands are loaded for several rows at once, into the registers that the fragments left.
  DEVICE void FinishRun(int run) {
    constexpr int kAtOnce = Epilogue::kWholeRuns && sizeof(Operand) <= kChunkBytes ? kRows : 1;
    const Scaling<kRunLength, Epilogue::kWholeRuns> scaling(arguments_, ChannelOf(run),
                                                            ChannelsFrom(run));
    UNROLLED for (int first = 0; first < kRows; first += kAtOnce) {
      Operand operands[kAtOnce];
      UNROLLED for (int i = 0; i < kAtOnce; ++i) {
        operands[i] = Load<Epilogue::kOperand>(arguments_.operand, InOperand(first + i, run),
                                               Valid(first + i, run));
      }
      UNROLLED for (int i = 0; i < kAtOnce; ++i) {
        float values[kRunLength];
        scaling.Apply(SumsOf(first + i, run), values);
        Store(Epilogue::Finish(values, operands[i], arguments_), first + i, run);
      }
    }
  }

  DEVICE int& Sum(int row, int run, int i) {
    const int column = run * kRunLength + i;
    return sums_[row / 2][column / 2][row % 2 * 2 + column % 2];
  }

  DEVICE Run<Element::kSum, kRunLength> SumsOf(int row, int run) {
    Run<Element::kSum, kRunLength> sums;
    UNROLLED for (int i = 0; i < kRunLength; ++i) sums.words[i] = Sum(row, run, i);
    return sums;
  }

  DEVICE Word RowOf(int row) const { return row_ + 8 * row; }
  DEVICE Word ChannelOf(int run) const { return channel_ + run * kRunsApart; }
  DEVICE int ChannelsFrom(int run) const { return channels_left_ - run * kRunsApart; }
  DEVICE int Valid(int row, int run) const {
    return RowOf(row) < static_cast<Word>(arguments_.rows) ? ChannelsFrom(run) : 0;
  }
  DEVICE Word InOperand(int row, int run) const {
    return RowOf(row) * arguments_.operand_stride + ChannelOf(run);
  }

  template <Element Type>
  static DEVICE Run<Type, kRunLength> Load(const void* tensor, Word first, int valid) {
    return LoadRun<Type, kRunLength, Epilogue::kWholeRuns>(tensor, first, valid);
  }

  DEVICE void Store(const Chunk& chunk, int row, int run) const {
    StoreRun<Epilogue::kOutput, kRunLength, Epilogue::kWholeRuns>(
        chunk, arguments_.output, RowOf(row) * arguments_.outputs + ChannelOf(run),
        Valid(row, run));
  }

  const Arguments& arguments_;
  Word levels_place_, weights_place_, row_, channel_;
  int channels_left_;
  int sums_[kDown][kAcross][4];
};

}  // namespace fusewright
