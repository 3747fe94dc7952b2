#include "kernels/packing.h"

namespace fusewright {

void PackBytes(const int8_t* weights, size_t depth, Buffer& packed) {
  Interleave<1>(weights, depth, Extend(packed, depth * kPanelWidth));
}

void PackQuads(const int8_t* weights, size_t depth, Buffer& packed) {
  Interleave<kQuad>(weights, depth, Extend(packed, depth * kPanelWidth));
}

}  // namespace fusewright
