#include "kernels/product.h"

#include <numeric>

namespace fusewright {
namespace {

// A block of rows stays in cache while every panel passes over it. A multiple of the tile heights.
constexpr size_t kBlockRows = 48;

}  // namespace

Product::Product(const InstructionSet& set, const Weights& weights)
    : multiply_(weights.are_floats ? set.vectors.multiply_floats : set.multiply),
      bands_(CutIntoBands(weights.channels, weights.groups,
                          weights.are_floats ? 1 : set.panels_at_once)),
      weight_sums_(weights.channels + kPanelWidth),
      initial_(weights.channels + kPanelWidth) {
  Pack* const pack = weights.are_floats ? PackQuads : set.pack;
  const size_t row_bytes = RoundUp(weights.depth * (weights.are_floats ? sizeof(float) : 1), kQuad);
  std::vector<int8_t> rows;
  for (Band& band : bands_) {
    for (Span& span : band) {
      span.packed = packed_.size();
      rows.assign(RoundUp(span.channels.count, kPanelWidth) * row_bytes, 0);
      for (size_t column = 0; column < span.channels.count; ++column) {
        const size_t channel = span.channels.first + column;
        int8_t* row = &rows[column * row_bytes];
        weights.read(channel, row);
        if (weights.are_floats) continue;
        weight_sums_[channel] = std::accumulate(row, row + row_bytes, 0);
        initial_[channel] = (set.input_shift - weights.input_zero_point) * weight_sums_[channel];
      }
      for (size_t column = 0; column < span.channels.count; column += kPanelWidth) {
        pack(&rows[column * row_bytes], row_bytes, packed_);
      }
    }
  }
  packed_.shrink_to_fit();
}

void Product::Run(const Patches& patches, const Epilogue& given, const Destination& destination,
                  const ParallelFor& parallel_for) const {
  struct Gathered {
    BlockTag tag;
    Rows rows;
    Buffer scratch;
  };
  Epilogue epilogue = given;
  epilogue.weight_sums = weight_sums_.data();
  const uint64_t run = BlockTag::NewRun();
  const Blocks blocks{destination.rows, kBlockRows};
  const size_t work = destination.rows * destination.channels * (patches.Depth() + kElementCost);

  const auto multiply = [&](size_t block, size_t band) {
    thread_local Gathered own;
    Gathered& gathered = own;
    const Range rows = blocks[block];
    for (const Span& span : bands_[band]) {
      gathered.tag.Ensure(run, block * patches.groups + span.group, [&] {
        gathered.rows = patches.Gather(span.group, rows.first, rows.count, gathered.scratch);
      });
      WithTarget(destination, epilogue.type, rows, span.channels, [&](const Target& target) {
        multiply_(gathered.rows, &packed_[span.packed], &initial_[target.channel], epilogue,
                  target);
      });
    }
  };
  ForEachBlockAndBand(blocks.Count(), bands_.size(), work, parallel_for, multiply);
}

}  // namespace fusewright
