// Blockwise weights, packed once for one row and for many.
#pragma once

#include "kernels/language/microkernel.h"
#include "kernels/packed.h"

namespace fusewright {

// As MatMulNBits stores them: weight = (level - zero point) * scale.
struct BlockWeights {
  size_t channels, blocks, block, bits;
  const uint8_t* levels;       // [channels, blocks, block]. In 4 bits, the low half comes first.
  const float* scales;         // [channels, blocks]
  const uint8_t* zero_points;  // The same, or null where all are the middle level.
};

// The same levels, with a byte for each.
BlockFormat Unpacked(BlockFormat format);

// Weights in 8 bits that use only the middle 64 levels are packed into 6.
class BlockMatrix {
 public:
  BlockMatrix(const LanguageKernels& kernels, const BlockWeights& weights);

  const BlockFormat& format() const { return format_; }
  size_t channels() const { return channels_; }
  size_t panels() const { return RoundUp(DivideUp(channels_, kPanelWidth), kPanelPair); }
  const uint8_t* Panel(size_t index) const {
    return reinterpret_cast<const uint8_t*>(&packed_[0]) + index * format_.panel_bytes;
  }

 private:
  size_t channels_;
  BlockFormat format_;
  Packed packed_;
};

}  // namespace fusewright
