// The packers. They are compiled without wider flags, and so are free to use the standard library.
#pragma once

#include "kernels/buffer.h"
#include "kernels/microkernel.h"

namespace fusewright {

// Appends a panel to `packed`, given as kPanelWidth rows of `depth` bytes, in whole quads.
using Pack = void(const int8_t* weights, size_t depth, Buffer& packed);

Pack PackBytes;  // For each input byte, every channel's weight.
Pack PackQuads;  // For each quad of input, every channel's quad of weights.
Pack PackAvx2;   // See avx2_panel.h.

// Writes `depth * kPanelWidth` weights, taking Piece of them from each channel in turn.
template <size_t Piece>
void Interleave(const int8_t* weights, size_t depth, void* panel) {
  auto* to = static_cast<int8_t*>(panel);
  for (size_t k = 0; k < depth; k += Piece) {
    for (size_t column = 0; column < kPanelWidth; ++column, to += Piece) {
      __builtin_memcpy(to, weights + column * depth + k, Piece);
    }
  }
}

}  // namespace fusewright
