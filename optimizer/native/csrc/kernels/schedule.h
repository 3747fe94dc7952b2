// Cuts work into pieces that stay in cache, and shares them out among threads.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/buffer.h"
#include "kernels/microkernel.h"
#include "kernels/parallel.h"

namespace fusewright {

struct Range {
  size_t first, count;

  size_t end() const { return first + count; }
};

// One of `parts` nearly equal parts of `total`.
inline Range Share(size_t part, size_t parts, size_t total) {
  const size_t first = part * total / parts;
  return {first, (part + 1) * total / parts - first};
}

// Rows in blocks of one size. The last takes up a remainder of under half a block, which alone
// would not repay reading the weights.
struct Blocks {
  size_t rows, size;

  size_t Count() const { return rows == 0 ? 0 : std::max<size_t>(1, (rows + size / 2) / size); }
  size_t Largest() const { return std::min(rows, size + size / 2); }
  Range operator[](size_t block) const {
    return {block * size, block + 1 == Count() ? rows - block * size : size};
  }
};

// The channels of panel `index`. A last one that would be narrow starts early instead, and so
// computes a few channels twice. Only under 16 channels in all is a panel narrow.
inline Range PanelOf(size_t index, size_t channels) {
  const size_t width = std::min(kPanelWidth, channels);
  return {std::min(index * kPanelWidth, channels - width), width};
}

// The adjacent panels of one group that a microkernel multiplies at once.
struct Span {
  size_t group;
  Range channels;
  size_t packed = 0;  // Where its weights start.
};

// The spans that one thread takes together: enough to fill a cache line, and any that overlap.
using Band = std::vector<Span>;
std::vector<Band> CutIntoBands(size_t channels, size_t groups, size_t panels_at_once);

// How many tasks so many multiplies are worth.
size_t TaskCount(size_t multiplies);

// Calls visit(block, some bands) until all are covered.
template <typename Visit>
void ForEachBlock(size_t blocks, size_t bands, size_t multiplies, const ParallelFor& parallel_for,
                  Visit visit) {
  if (blocks == 0 || bands == 0) return;
  // Blocks are shared out first, and bands as well only where blocks are few.
  const size_t tasks = TaskCount(multiplies), block_parts = std::min(blocks, tasks);
  const size_t band_parts = std::min(bands, tasks / block_parts);
  parallel_for(block_parts * band_parts, [&](size_t task) {
    const Range my_blocks = Share(task / band_parts, block_parts, blocks);
    const Range my_bands = Share(task % band_parts, band_parts, bands);
    for (size_t block = my_blocks.first; block < my_blocks.end(); ++block) {
      visit(block, my_bands);
    }
  });
}

// Calls visit(block, band) for all of them. A thread's calls for one block follow one another.
template <typename Visit>
void ForEachBlockAndBand(size_t blocks, size_t bands, size_t multiplies,
                         const ParallelFor& parallel_for, Visit visit) {
  ForEachBlock(blocks, bands, multiplies, parallel_for, [&](size_t block, Range some) {
    for (size_t band = some.first; band < some.end(); ++band) visit(block, band);
  });
}

// Moving or converting one element takes about as long as this many multiplies.
inline constexpr size_t kElementCost = 16;

template <typename Visit>
void ForEachRow(size_t rows, size_t elements, const ParallelFor& parallel_for, Visit visit) {
  ForEachBlock(rows, 1, rows * elements * kElementCost, parallel_for,
               [&](size_t row, Range) { visit(row); });
}

// Says which block a thread's scratch memory holds, since its next task often needs the same one.
class BlockTag {
 public:
  // A number that no other run of any layer has.
  static uint64_t NewRun();

  template <typename Prepare>
  void Ensure(uint64_t run, size_t block, Prepare prepare) {
    if (run == run_ && block == block_) return;
    run_ = 0;  // `prepare` may throw.
    prepare();
    run_ = run;
    block_ = block;
  }

 private:
  uint64_t run_ = 0;
  size_t block_ = 0;
};

}  // namespace fusewright
