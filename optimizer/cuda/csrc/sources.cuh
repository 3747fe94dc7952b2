// Where a thread finds its chunks of a slice in global memory. It has the same chunk of several
// lines, and its neighbours have the rest of those lines.
#pragma once

#include "tile.cuh"

namespace fusewright {

template <typename Tile>
struct Share {
  static constexpr int kLinesApart = Tile::kThreads / kChunksInLine;
  static constexpr int kRows = Tile::kRows / kLinesApart, kColumns = Tile::kColumns / kLinesApart;
  static_assert(kLinesApart % 8 == 0, "a thread's lines must have the same swizzle");

  static DEVICE Word FirstLine() { return threadIdx.x / kChunksInLine; }
  static DEVICE Word OwnChunk() { return threadIdx.x % kChunksInLine; }
  static DEVICE Word PlaceOfRow(int i) {
    return PlaceInStage(FirstLine(), OwnChunk()) + i * kLinesApart * kSliceBytes;
  }
  static DEVICE Word PlaceOfColumn(int i) { return PlaceOfRow(i) + Tile::kRows * kSliceBytes; }
};

// The rows of the implicit matrix, each of which is the window of one output pixel.
// `Width` bytes lie together and aligned. A pointwise layer has no window to look up.
//
// Past the last row and the end of the depth it repeats real data, so that nothing is tested for:
// those rows are never stored, and those weights are zero.
template <typename Tile, int Width, bool Pointwise>
class Windows {
 public:
  static constexpr int kWidth = Width;
  static constexpr bool kOverlap = !Pointwise;

  DEVICE Windows(const Arguments& arguments, const Corner& corner) : arguments_(arguments) {
    const Word last_row = arguments.rows - 1, width = arguments.output_width;
    UNROLLED for (int i = 0; i < Own::kRows; ++i) {
      Word pixel = min(corner.row + Own::FirstLine() + i * Own::kLinesApart, last_row);
      if constexpr (!Pointwise) {
        const Word line = pixel / width, image = line / arguments.output_height;
        top_[i] = line % arguments.output_height * arguments.stride_down - arguments.pad_top;
        left_[i] = pixel % width * arguments.stride_right - arguments.pad_left;
        pixel = (image * arguments.height + top_[i]) * arguments.width + left_[i];
      }
      start_[i] = pixel * arguments.inputs + corner.group * arguments.group_inputs;
    }
  }

  // Of that byte of the thread's chunk.
  DEVICE Tap TapAt(int slice, int byte) const {
    const Word depth = slice * kSliceBytes + Own::OwnChunk() * kChunkBytes + byte;
    if constexpr (Pointwise) {
      return {min(depth, static_cast<Word>(arguments_.group_inputs - Width)), 0, 0, 0};
    } else {
      return arguments_.taps[depth / Width];
    }
  }

  DEVICE bool IsInImage(int i, const Tap& tap) const {
    return Pointwise || (top_[i] + tap.down < static_cast<Word>(arguments_.height) &&
                         left_[i] + tap.right < static_cast<Word>(arguments_.width));
  }

  DEVICE const Byte* Address(int i, const Tap& tap) const {
    return static_cast<const Byte*>(arguments_.input) + (start_[i] + tap.offset);
  }

  // Padding is a real zero, whose level is the zero point.
  DEVICE Word Padding() const { return arguments_.input_zero_point * 0x01010101u; }

 private:
  using Own = Share<Tile>;

  const Arguments& arguments_;
  // Unsigned, so that a corner in the padding wraps around, and comes back with a tap.
  Word start_[Own::kRows], top_[Own::kRows], left_[Own::kRows];
};

template <typename Tile, int RunLength>
class Weights {
 public:
  DEVICE Weights(const Arguments& arguments, const Corner& corner) : arguments_(arguments) {
    const Word first = corner.group * arguments.slices * arguments.padded_outputs + corner.column;
    const Word line = first + ChannelOfColumn<RunLength>(Own::FirstLine());
    start_ = line * kChunksInLine + Own::OwnChunk();
  }

  // The order of the channels only moves a column's bits, so a thread's lie at constant distances.
  DEVICE const Chunk* Address(int i, int slice) const {
    const Word skipped = slice * arguments_.padded_outputs * kChunksInLine;
    const Word further = ChannelOfColumn<RunLength>(i * Own::kLinesApart) * kChunksInLine;
    return arguments_.weights + (start_ + skipped) + further;
  }

 private:
  using Own = Share<Tile>;

  const Arguments& arguments_;
  Word start_;
};

}  // namespace fusewright
