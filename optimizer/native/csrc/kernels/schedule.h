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
  // What of it lies within `bounds`. An empty result lies there too.
  Range Within(Range bounds) const {
    const size_t start = std::clamp(first, bounds.first, bounds.end());
    return {start, std::clamp(end(), start, bounds.end()) - start};
  }
};

// One of `parts` nearly equal parts of `total`.
inline Range Share(size_t part, size_t parts, size_t total) {
  const size_t first = part * total / parts;
  return {first, (part + 1) * total / parts - first};
}

// Rows in blocks of about `size`, which differ by one unit of rows at most. There is no last one
// that is too small to repay reading the weights.
class Blocks {
 public:
  // Tiles are full where a block is a multiple of their height, so that is the usual unit.
  Blocks(size_t rows, size_t size, size_t unit = 6)
      : rows_(rows),
        unit_(unit),
        count_(rows == 0 ? 0 : std::max<size_t>(1, (rows + size / 2) / size)),
        units_(count_ == 0 ? 0 : rows / unit / count_),
        larger_(rows / unit - units_ * count_) {}

  size_t Count() const { return count_; }
  // Under one and a half times `size`, where that is at least four units.
  size_t Largest() const {
    return larger_ > 0 ? (units_ + 1) * unit_ : units_ * unit_ + rows_ % unit_;
  }
  Range operator[](size_t block) const {
    const size_t first = (block * units_ + std::min(block, larger_)) * unit_;
    return {first, block + 1 == count_ ? rows_ - first : (units_ + (block < larger_)) * unit_};
  }

 private:
  size_t rows_, unit_, count_;
  size_t units_, larger_;  // The first `larger_` blocks have one unit more.
};

// Of one core's second level.
size_t CacheBytes();

// The channels of panel `index`. A last one that would be narrow starts early instead, and so
// computes a few channels twice. Only under 16 channels in all is a panel narrow.
inline Range PanelOf(size_t index, size_t channels) {
  const size_t width = std::min(kPanelWidth, channels);
  return {std::min(index * kPanelWidth, channels - width), width};
}

// Of the panels that are left, for the next span. A lone panel needs a load for every multiply, so
// the span before it gives one up.
inline size_t PanelsToTake(size_t left, size_t panels_at_once) {
  return std::min(left, panels_at_once) - (panels_at_once > 2 && left == panels_at_once + 1);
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

// Moving or converting one element takes about as long as this many multiplies.
inline constexpr size_t kElementCost = 16;

// Calls visit(some of `count` items) once for each task.
template <typename Visit>
void ForEachShare(size_t count, size_t multiplies, const ParallelFor& parallel_for, Visit visit) {
  const size_t tasks = std::min(count, TaskCount(multiplies));
  parallel_for(tasks, [&](size_t task) { visit(Share(task, tasks, count)); });
}

template <typename Visit>
void ForEachRow(size_t rows, size_t elements, const ParallelFor& parallel_for, Visit visit) {
  ForEachShare(rows, rows * elements * kElementCost, parallel_for, [&](Range share) {
    for (size_t row = share.first; row < share.end(); ++row) visit(row);
  });
}

// Calls visit(block, band) for all of them. Each band passes over `together` blocks before the next
// does. A thread takes a stretch of this order, so threads share out blocks where those are many,
// and otherwise bands.
template <typename Visit>
void ForEachBlockAndBand(size_t blocks, size_t together, size_t bands, size_t multiplies,
                         const ParallelFor& parallel_for, Visit visit) {
  ForEachShare(blocks * bands, multiplies, parallel_for, [&](Range share) {
    size_t first = share.first / (together * bands) * together;
    size_t count = std::min(together, blocks - first);
    size_t band = (share.first - first * bands) / count,
           block = (share.first - first * bands) % count;
    for (size_t left = share.count; left > 0; --left) {
      visit(first + block, band);
      if (++block < count) continue;
      block = 0;
      if (++band < bands) continue;
      band = 0;
      first += count;
      count = std::min(together, blocks - first);
    }
  });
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
