// Ties each instruction set's microkernels to their packer, and picks one at run time.
#pragma once

#include <vector>

#include "kernels/language/microkernel.h"
#include "kernels/microkernel.h"
#include "kernels/packing.h"

namespace fusewright {

struct InstructionSet {
  const char* name;
  bool (*is_supported)();  // By the CPU, and by the operating system, which saves its registers.
  Pack* pack;
  Multiply* multiply;
  Multiply* multiply_pairs;  // Of int16.
  const VectorKernels& vectors;
  const LanguageKernels& language;
  const ByteKernels* bytes = nullptr;
  int input_shift = 0;  // What `multiply` takes from each input byte.
};

// All that were compiled, whether or not this CPU runs them. The best comes first.
std::vector<const InstructionSet*> CompiledInstructionSets();

// The best that this CPU has, or the one that FUSEWRIGHT_ISA names. Throws if that is unusable.
const InstructionSet& SelectInstructionSet();

}  // namespace fusewright
