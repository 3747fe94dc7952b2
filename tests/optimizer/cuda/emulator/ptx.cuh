// Stands in for csrc/ptx.cuh and for CUDA's built-ins. Global memory is read here, in the kernel's
// own code, so that the sanitizers see it.
#pragma once

#include "arguments.cuh"
#include "block.h"

#define DEVICE inline
#define UNROLLED
#define KERNEL(threads, blocks)                                                          \
  static void Kernel(const Arguments);                                                   \
  extern "C" void RunThread(const void* given) {                                         \
    if (blockDim.x > threads) emulator::Fail("more threads than the launch bounds say"); \
    Kernel(*static_cast<const Arguments*>(given));                                       \
  }                                                                                      \
  static void Kernel

#define threadIdx emulator::thread_index
#define blockIdx emulator::block_index
#define blockDim emulator::block_size

namespace fusewright {

inline void __syncthreads() { emulator::Barrier(); }
inline Word min(Word a, Word b) { return a < b ? a : b; }
inline float fminf(float a, float b) { return a < b || b != b ? a : b; }
inline float fmaxf(float a, float b) { return a > b || b != b ? a : b; }
inline float __uint_as_float(Word bits) { return __builtin_bit_cast(float, bits); }
inline Word __float_as_uint(float value) { return __builtin_bit_cast(Word, value); }

inline Word __byte_perm(Word low, Word high, Word selector) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  Word result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

template <int Bytes>
Word SharedMemory() {
  return emulator::DeclareSharedMemory(Bytes);
}

inline void StoreShared(Word address, const Chunk& chunk) {
  emulator::StoreShared(address, chunk.words);
}

inline void LoadMatrices(Word (&to)[4], Word row_address) {
  emulator::LoadMatrices(to, row_address);
}

inline void Prefetch(const void* data) { *static_cast<const volatile Byte*>(data); }

#if __CUDA_ARCH__ >= 800

inline void CopyAsync(Word address, const void* from) {
  const Chunk chunk = *static_cast<const Chunk*>(from);
  emulator::CopyAsync(address, chunk.words);
}

inline void CopyAsyncCached(Word address, const void* from) { CopyAsync(address, from); }

inline void CommitCopies() { emulator::CommitCopies(); }

template <int Groups>
void AwaitCopies() {
  emulator::AwaitCopies(Groups);
}

inline void Mma16x8x32(int (&sums)[4], const Word (&levels)[4], Word weights0, Word weights1) {
  const Word weights[] = {weights0, weights1};
  emulator::Mma16x8x32(sums, levels, weights);
}

#else

inline void Mma8x8x16(int& sum0, int& sum1, Word levels, Word weights) {
  int sums[] = {sum0, sum1};
  emulator::Mma8x8x16(sums, &levels, &weights);
  sum0 = sums[0];
  sum1 = sums[1];
}

#endif

}  // namespace fusewright
