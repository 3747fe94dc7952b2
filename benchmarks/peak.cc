// Prints one core's peak for exact uint8 x int8 products, in GMAC/s: the instructions that a
// direct kernel needs, on registers alone. benchmarks/kernels.py builds it for this very CPU.
#include <algorithm>
#include <chrono>
#include <cstdio>

#if defined(__AVX512VNNI__)
#include <immintrin.h>
using Vector = __m512i;
#define MULTIPLY(sum, a, b) asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#elif defined(__AVXVNNI__)
#include <immintrin.h>
using Vector = __m256i;
#define MULTIPLY(sum, a, b) asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#elif defined(__AVX2__)
#include <immintrin.h>
using Vector = __m256i;
#define MULTIPLY(sum, a, b)                                        \
  asm volatile(                                                    \
      "vpmaddubsw %2, %1, %%ymm15; vpmaddwd %2, %%ymm15, %%ymm15;" \
      "vpaddd %%ymm15, %0, %0"                                     \
      : "+x"(sum)                                                  \
      : "x"(a), "x"(b)                                             \
      : "xmm15")
#elif defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
using Vector = int32x4_t;
#define MULTIPLY(sum, a, b) asm volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b))
#else
#error "The peak is only known for AVX2, VNNI and NEON with dot products"
#endif

constexpr int kSums = 12, kRepeats = 100000;

inline void Multiply(Vector& sum, Vector levels, Vector weights) { MULTIPLY(sum, levels, weights); }

// The sums are parameters: of an array, the compiler stores each one after every instruction.
template <typename... Sums>
void Repeat(Sums... sums) {
  if constexpr (sizeof...(sums) < kSums) {
    Repeat(sums..., Vector{});
  } else {
    for (int repeat = 0; repeat < kRepeats; ++repeat) (Multiply(sums, Vector{}, Vector{}), ...);
  }
}

int main() {
  double best = 1e9;
  for (int round = 0; round < 500; ++round) {
    const auto start = std::chrono::steady_clock::now();
    Repeat();
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    best = std::min(best, spent.count());
  }
  std::printf("%f\n", 1e-9 * kRepeats * kSums * sizeof(Vector) / best);
}
