// One thread block on the CPU. Its threads are fibers, which stop at each instruction that a warp
// or the block executes together. A kernel that breaks one of CUDA's rules ends the process.
//
// Each kernel includes this, so it includes nothing: that halves the time to compile one.
#pragma once

namespace emulator {

struct Index {
  unsigned x;
};

extern Index thread_index, block_index, block_size;

[[noreturn]] void Fail(const char* fault);

void RunBlock(void (*kernel)(const void*), const void* arguments);

unsigned DeclareSharedMemory(unsigned bytes);
void StoreShared(unsigned address, const unsigned* words);
void CopyAsync(unsigned address, const unsigned* words);
void CommitCopies();
void AwaitCopies(unsigned groups);

void Barrier();
void LoadMatrices(unsigned* to, unsigned row_address);
void Mma16x8x32(int* sums, const unsigned* levels, const unsigned* weights);
void Mma8x8x16(int* sums, const unsigned* levels, const unsigned* weights);

}  // namespace emulator
