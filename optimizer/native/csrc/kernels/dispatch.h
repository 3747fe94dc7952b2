// Ties each instruction set's microkernels to their packer, and picks one at run time.
#pragma once

#include "kernels/buffer.h"
#include "kernels/microkernel.h"

namespace fusewright {

// Appends a panel to `packed`, given as kPanelWidth rows of `depth` weights, in whole quads.
using Pack = void(const int8_t* weights, size_t depth, Buffer& packed);

struct InstructionSet {
  const char* name;
  bool (*is_supported)();
  Pack* pack;
  Multiply* multiply;
  Finish* finish;
};

// The best that this CPU has, or the one that FUSEWRIGHT_ISA names. Throws if that is unusable.
const InstructionSet& SelectInstructionSet();

}  // namespace fusewright
