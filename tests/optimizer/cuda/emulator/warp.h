// The instructions that a warp executes together, with the layouts of the PTX ISA's sections on
// "Matrix Fragments for mma.m16n8k32", "for mma.m8n8k16", and on ldmatrix.
#pragma once

#include "shared_memory.h"

namespace emulator {

constexpr unsigned kLanes = 32;

// A lane's registers for one instruction.
struct Operands {
  unsigned* loaded;
  unsigned row_address;
  int* c;
  const unsigned *a, *b;
};

void ExecuteLoadMatrices(const Operands* lanes, SharedMemory& memory);
void ExecuteMma16x8x32(const Operands* lanes);
void ExecuteMma8x8x16(const Operands* lanes);

}  // namespace emulator
