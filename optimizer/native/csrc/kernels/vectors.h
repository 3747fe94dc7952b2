// What code that is written once for every instruction set asks of its vectors, `V`.
//
//   Floats, Ints, Words        kLanes lanes of float, int32 and uint32, with the operators
//   Shorts                     as wide, of int16; HalfShorts too where that is over a panel
//   kTileRows                  how many rows of a panel's sums fit in the registers
//   kPanelsAtOnce              how many panels wide a tile may be
//   Splat(x), BroadcastQuad(bytes)
//   LoadLevels(bytes), LoadCounts(uint16), LoadShorts(bytes, shorts)
//   Max(a, b), Min(a, b)       a > b ? a : b and a < b ? a : b, to the bit, so b for a NaN
//   MultiplyAdd(a, b, c)       a * b + c, rounded once or twice
//   AddPairs(sums, a, b)       adds the products of each lane's two int16, modulo 2^32
//   StoreLevels<Height>        RoundToUint8 of a tile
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

// Adjacent panels are one row of a tile where that may be so wide, and otherwise a row each.
template <typename V, int Panels>
constexpr int kRowsOf = Panels <= V::kPanelsAtOnce ? 1 : Panels;

template <typename T, int Lanes>
struct VectorOf {
  using Type [[gnu::vector_size(Lanes * sizeof(T))]] = T;
};

template <int Value>
struct Constant {
  static constexpr int value = Value;
};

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

// A locality of 3 is the first level of cache, and 2 the second. As an integer, since the address
// may lie past the data, which never faults.
template <int Locality = 2>
INLINED void Prefetch(const void* near, size_t ahead) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(near) + ahead;
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, Locality);
}

// Makes the compiler finish a value here, and not load or compute it again at each later use.
template <typename Vector>
INLINED Vector InRegister(Vector vector) {
#ifdef __AVX2__
  asm volatile("" : "+v"(vector));
#endif
  return vector;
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
