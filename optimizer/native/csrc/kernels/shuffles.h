// Moves lanes between vectors, with the one shuffle that every instruction set does well.
#pragma once

#include <utility>

#include "kernels/vectors.h"

namespace fusewright {
namespace {

template <typename V, int First, int... Lane>
INLINED typename V::Floats EveryOther(typename V::Floats a, typename V::Floats b,
                                      std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (First + 2 * Lane)...);
#else
  return __builtin_shuffle(a, b, typename V::Ints{(First + 2 * Lane)...});
#endif
}

// The even lanes of both vectors, or from 1 on the odd ones.
template <typename V, int First>
INLINED typename V::Floats EveryOther(typename V::Floats a, typename V::Floats b) {
  return EveryOther<V, First>(a, b, std::make_integer_sequence<int, V::kLanes>{});
}

// Lane i of the result combines all lanes of vectors[i]. It overwrites them.
template <typename V, typename Combine>
INLINED typename V::Floats FoldEach(typename V::Floats (&vectors)[V::kLanes], Combine combine) {
  UNROLLED for (int count = V::kLanes / 2; count > 0; count /= 2) {
    UNROLLED for (int i = 0; i < count; ++i) {
      const auto a = vectors[2 * i], b = vectors[2 * i + 1];
      vectors[i] = combine(EveryOther<V, 0>(a, b), EveryOther<V, 1>(a, b));
    }
  }
  return vectors[0];
}

template <typename V>
INLINED void Transpose(typename V::Floats (&rows)[V::kLanes]) {
  constexpr int kHalf = V::kLanes / 2;
  typename V::Floats next[V::kLanes];
  UNROLLED for (int round = 1; round < V::kLanes; round *= 2) {
    UNROLLED for (int i = 0; i < kHalf; ++i) {
      next[i] = EveryOther<V, 0>(rows[2 * i], rows[2 * i + 1]);
      next[kHalf + i] = EveryOther<V, 1>(rows[2 * i], rows[2 * i + 1]);
    }
    UNROLLED for (int i = 0; i < V::kLanes; ++i) rows[i] = next[i];
  }
}

}  // namespace
}  // namespace fusewright
