// A run is a few neighbouring channels of one row, which a thread loads or stores at once.
#pragma once

#include "ptx.cuh"

namespace fusewright {

enum class Element { kNone, kLevel, kFloat, kSum };

template <Element Type>
constexpr int kBytesOf = Type == Element::kFloat || Type == Element::kSum ? 4 : 1;

template <Element Type, int Length>
using Run = Packed<Length * kBytesOf<Type> / 4>;

// Reads the first `valid` elements, which may be any number, and gives zeros for the rest.
// If `Whole`, the channels are a multiple of the length: a run is aligned, and all in or all out.
template <Element Type, int Length, bool Whole>
DEVICE Run<Type, Length> LoadRun(const void* tensor, Word first, int valid) {
  Run<Type, Length> run = {};
  if constexpr (Type == Element::kNone) {
  } else if constexpr (Whole) {
    if (valid > 0) run = static_cast<const Run<Type, Length>*>(tensor)[first / Length];
  } else {
    UNROLLED for (int i = 0; i < Length; ++i) {
      if (i >= valid) continue;
      if constexpr (Type == Element::kLevel) {
        run.words[i / 4] |= Word{static_cast<const Byte*>(tensor)[first + i]} << i % 4 * 8;
      } else {
        run.words[i] = static_cast<const Word*>(tensor)[first + i];
      }
    }
  }
  return run;
}

template <Element Type, int Length, bool Whole>
DEVICE void StoreRun(const Run<Type, Length>& run, void* tensor, Word first, int valid) {
  if constexpr (Whole) {
    if (valid > 0) static_cast<Run<Type, Length>*>(tensor)[first / Length] = run;
  } else {
    UNROLLED for (int i = 0; i < Length; ++i) {
      if (i >= valid) continue;
      if constexpr (Type == Element::kLevel) {
        static_cast<Byte*>(tensor)[first + i] = static_cast<Byte>(run.words[i / 4] >> i % 4 * 8);
      } else {
        static_cast<Word*>(tensor)[first + i] = run.words[i];
      }
    }
  }
}

template <Element Type, int Words>
DEVICE float ValueAt(const Packed<Words>& run, int i) {
  if constexpr (Type == Element::kNone) {
    return 0;
  } else if constexpr (Type == Element::kLevel) {
    // As the last byte of 2^23, since a conversion has an eighth of an addition's throughput.
    return __uint_as_float(__byte_perm(run.words[i / 4], 0x4B000000, 0x7650 + i % 4)) - 0x1p23f;
  } else if constexpr (Type == Element::kSum) {
    return static_cast<float>(static_cast<int>(run.words[i]));
  } else {
    return __uint_as_float(run.words[i]);
  }
}

}  // namespace fusewright
