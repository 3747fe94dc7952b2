#include "kernels/product.h"

#include <numeric>

namespace fusewright {
namespace {

// A microkernel takes about so many rows at a time, and twice as many of a shallow layer.
constexpr size_t kBlockRows = 48, kShallow = 256;

// Weights that stay in cache can pass over each block in turn. Larger ones would come from memory
// every time, so each band passes over as many blocks as stay there instead.
size_t BlocksTogether(const Blocks& blocks, size_t depth, size_t channels) {
  if (depth * channels <= CacheBytes() / 3 || blocks.Count() == 0) return 1;
  const size_t most = std::max<size_t>(1, CacheBytes() / 3 / (blocks.Largest() * depth));
  return DivideUp(blocks.Count(), DivideUp(blocks.Count(), most));
}

}  // namespace

Product::Product(const InstructionSet& set, const Weights& weights)
    : kernels_(set.vectors),
      multiply_(weights.AreBytes()    ? set.multiply
                : weights.AreFloats() ? set.vectors.multiply_floats
                                      : set.multiply_pairs),
      bands_(CutIntoBands(weights.channels, weights.groups, kernels_.panels_at_once)),
      weight_sums_(weights.channels + kPanelWidth),
      initial_(weights.channels + kPanelWidth) {
  Pack* const pack = weights.AreBytes() ? set.pack : PackQuads;
  const size_t row_bytes = RoundUp(weights.depth * weights.element_size, kQuad);
  std::vector<int8_t> rows;
  Buffer packed;
  for (Band& band : bands_) {
    for (Span& span : band) {
      span.packed = packed.size();
      rows.assign(RoundUp(span.channels.count, kPanelWidth) * row_bytes, 0);
      for (size_t column = 0; column < span.channels.count; ++column) {
        const size_t channel = span.channels.first + column;
        int8_t* row = &rows[column * row_bytes];
        weights.read(channel, row);
        if (!weights.AreBytes()) continue;
        weight_sums_[channel] = std::accumulate(row, row + row_bytes, 0);
        initial_[channel] = (set.input_shift - weights.input_zero_point) * weight_sums_[channel];
      }
      for (size_t column = 0; column < span.channels.count; column += kPanelWidth) {
        pack(&rows[column * row_bytes], row_bytes, packed);
      }
    }
  }
  packed_ = Packed(packed);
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
  const size_t depth = patches.Depth();
  const Blocks blocks(destination.rows, depth <= kShallow ? 2 * kBlockRows : kBlockRows, 12);
  const size_t together = BlocksTogether(blocks, depth, destination.channels);
  const size_t work = destination.rows * destination.channels * (depth + kElementCost);

  const auto multiply = [&](size_t block, size_t band) {
    thread_local std::vector<Gathered> own;
    if (own.size() < together) own.resize(together);
    Gathered& gathered = own[together > 1 ? block % together : 0];
    const Range rows = blocks[block];
    for (const Span& span : bands_[band]) {
      gathered.tag.Ensure(run, block * patches.groups + span.group, [&] {
        gathered.rows =
            patches.Gather(kernels_, span.group, rows.first, rows.count, gathered.scratch);
      });
      WithTarget(destination, epilogue.type, rows, span.channels, [&](const Target& target) {
        multiply_(gathered.rows, &packed_[span.packed], &initial_[target.channel], epilogue,
                  target);
      });
    }
  };
  ForEachBlockAndBand(blocks.Count(), together, bands_.size(), work, parallel_for, multiply);
}

}  // namespace fusewright
