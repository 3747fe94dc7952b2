// The PTX instructions that the kernels use, one function each and no logic.
// The emulator replaces this file, and only this one.
#pragma once

#include "arguments.cuh"

#define DEVICE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks) Kernel

namespace fusewright {

// The address of the block's shared memory.
template <int Bytes>
DEVICE Word SharedMemory() {
  __shared__ __align__(128) char memory[Bytes];
  return static_cast<Word>(__cvta_generic_to_shared(memory));
}

DEVICE void StoreShared(Word address, const Chunk& chunk) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(chunk.words[0]),
               "r"(chunk.words[1]), "r"(chunk.words[2]), "r"(chunk.words[3])
               : "memory");
}

// Four matrices of 8 rows of 16 bytes. Each lane names one row, and gets a word of each matrix.
DEVICE void LoadMatrices(Word (&to)[4], Word row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row_address)
               : "memory");
}

DEVICE void Prefetch(const void* data) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(data)));
}

#if __CUDA_ARCH__ >= 800

// Copies a chunk from global to shared memory, past L1.
DEVICE void CopyAsync(Word address, const void* from) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(address),
               "l"(__cvta_generic_to_global(from))
               : "memory");
}

// The same through L1, for data that the block reads again.
DEVICE void CopyAsyncCached(Word address, const void* from) {
  asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 16;" ::"r"(address),
               "l"(__cvta_generic_to_global(from))
               : "memory");
}

DEVICE void CommitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until at most that many of the thread's latest groups of copies are under way.
template <int Groups>
DEVICE void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Groups) : "memory");
}

DEVICE void Mma16x8x32(int (&sums)[4], const Word (&levels)[4], Word weights0, Word weights1) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(levels[0]), "r"(levels[1]), "r"(levels[2]), "r"(levels[3]), "r"(weights0),
        "r"(weights1));
}

#else

DEVICE void Mma8x8x16(int& sum0, int& sum1, Word levels, Word weights) {
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(sum0), "+r"(sum1)
               : "r"(levels), "r"(weights));
}

#endif

}  // namespace fusewright
