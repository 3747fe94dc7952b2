// The AVX2 panel: what avx2_packing.cc writes and avx2.cc reads.
//
// vpmaddubsw multiplies a quad of input bytes by a quad of weights for each channel, and adds
// neighbours into 16-bit lanes. Widening those to 32 bits takes a second multiply, which halves the
// throughput. So the kernel adds a *run* of quads in 16 bits, and widens once. The packer proves
// from the weights that no input can overflow a run. A quad that could is left as zeros there, and
// becomes a *single*, which is widened at once; or two singles, if it overflows even alone.
#pragma once

#include "kernels/microkernel.h"

namespace fusewright {

struct alignas(64) QuadWeights {
  int8_t weights[kPanelWidth * kQuad];  // By channel, then by position in the quad.
};

// Followed by the runs' QuadWeights, the singles' QuadWeights, and for each single the uint32
// offset of its quad in an input row. The runs start at the row's first quad.
struct alignas(64) Avx2Panel {
  uint32_t run_length;  // In quads: 2, 4 or 8.
  uint32_t runs;
  uint32_t singles;
};

}  // namespace fusewright
