// What code that is written once for every instruction set asks of its vectors, `V`.
//
//   Floats, Ints, Words        kLanes lanes of float, int32 and uint32, with the operators
//   Shorts                     8 or 16 lanes of int16
//   kTileRows                  how many rows of a panel's sums fit in the registers
//   Splat(x), LoadLevels(bytes), LoadShorts(bytes), BroadcastQuad(bytes)
//   Max(a, b), Min(a, b)       a > b ? a : b and a < b ? a : b, to the bit, so b for a NaN
//   MultiplyAdd(a, b, c)       a * b + c, rounded once or twice
//   AddPairs(sums, a, b)       adds the products of each lane's two int16, modulo 2^32
//   StoreLevels<Height>        RoundToUint8 of a tile one panel wide, or wider for its own kernels
#pragma once

#include "kernels/microkernel.h"

// Unrolled and inlined, every index into a tile is a constant, so that the tile lives in registers.
#define UNROLLED _Pragma("GCC unroll 36")
#define INLINED [[gnu::always_inline]] inline
#define INLINED_LAMBDA __attribute__((always_inline))

namespace fusewright {
// Each file gets copies of its own, since the linker might otherwise keep one that was compiled
// with wider flags for everyone. For the same reason, nothing here uses the standard library.
namespace {

template <typename V>
constexpr int kPanelVectors = kPanelWidth / V::kLanes;

template <typename Vector>
INLINED Vector Load(const void* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <typename Vector>
INLINED void Store(Vector vector, void* to) {
  __builtin_memcpy(to, &vector, sizeof vector);
}

// Hides how a pointer came about. The compiler would work out every address of a tile ahead of
// time, and spill them.
template <typename T>
INLINED T* Opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

template <typename V>
INLINED typename V::Floats ToFloats(typename V::Ints ints) {
  return __builtin_convertvector(ints, typename V::Floats);
}

template <typename V>
INLINED typename V::Floats Clamp(typename V::Floats value, float low, float high) {
  return V::Min(V::Splat(high), V::Max(V::Splat(low), value));  // In this order, NaN stays NaN.
}

}  // namespace
}  // namespace fusewright
