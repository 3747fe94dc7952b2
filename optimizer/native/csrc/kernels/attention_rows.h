// The microkernels of attention, other than its two products.
//
// In int16, a quad is a *pair*: an element of one panel, and the same one of the next. Any order
// will do along the depth of a product, and this one needs no shuffle.
#pragma once

#include "kernels/row_kernels.h"
#include "kernels/shuffles.h"

namespace fusewright {
namespace {

// From up to a panel of rows, to the panel that PackQuads makes of them.
template <typename V>
void TransposePanel(const Rows& rows, size_t count, void* panel) {
  using Floats = typename V::Floats;
  constexpr int kLanes = V::kLanes;
  const size_t quads = rows.depth / kQuad;
  for (size_t first = 0; first < kPanelWidth; first += kLanes) {
    for (size_t at = 0; at < quads; at += kLanes) {
      Floats square[kLanes], next[kLanes];
      if (first + kLanes <= count && at + kLanes <= quads) {
        UNROLLED for (int i = 0; i < kLanes; ++i) {
          square[i] = Load<Floats>(rows.data + (first + i) * rows.stride + at * kQuad);
        }
      } else {
        for (size_t i = 0; i < kLanes; ++i) {
          const bool exists = first + i < count;
          next[i] = exists ? LoadUpTo<Floats>(rows.data + (first + i) * rows.stride, at, quads)
                           : Floats{};
        }
        UNROLLED for (int i = 0; i < kLanes; ++i) square[i] = next[i];
      }
      Transpose<V>(square);
      UNROLLED for (size_t i = 0; i < kLanes; ++i) {
        if (at + i == quads) break;
        Store(square[i], static_cast<int32_t*>(panel) + (at + i) * kPanelWidth + first);
      }
    }
  }
}

// The largest magnitude in each column, for whole panels. As integers, NaN is larger than all.
template <typename V>
void FindPeaks(const FloatRows& rows, float* peaks) {
  using Ints = typename V::Ints;
  const auto find = [&](size_t first, auto load) INLINED_LAMBDA {
    Ints found[kPanelVectors<V>] = {};
    for (size_t row = 0; row < rows.count; ++row) {
      UNROLLED for (int i = 0; i < kPanelVectors<V>; ++i) {
        found[i] = kLarger(load(rows.data + row * rows.stride, first + i * V::kLanes) & INT32_MAX,
                           found[i]);
      }
    }
    __builtin_memcpy(peaks + first, found, sizeof found);
  };
  size_t first = 0;
  for (; first + kPanelWidth <= rows.width; first += kPanelWidth) {
    find(first, [](const float* row, size_t at) { return Load<Ints>(row + at); });
  }
  if (first == rows.width) return;
  find(first, [&](const float* row, size_t at) { return LoadUpTo<Ints>(row, at, rows.width); });
}

template <typename Words>
INLINED Words Pair(Words low, Words high) {
  return (low & 0xffff) | high << 16;
}

// The low half of each lane is the level.
template <typename V, typename Floats = typename V::Floats>
INLINED typename V::Words Rounded(Floats value, Floats factor) {
  return typename V::Words(V::MultiplyAdd(value, factor, V::Splat(kRounder)));
}

// Rounds each column times its factor into rows of pairs, which follow one another. The factors
// fill whole pairs.
template <typename V>
void PairColumns(const FloatRows& given, const float* factors, uint32_t* pairs) {
  using Floats = typename V::Floats;
  const FloatRows rows = given;  // A copy, which the stores cannot alias.
  for (size_t row = 0; row < rows.count; ++row) {
    const auto level = [&](size_t at) INLINED_LAMBDA {
      return Rounded<V>(LoadUpTo<Floats>(rows.data + row * rows.stride, at, rows.width),
                        Load<Floats>(factors + at));
    };
    for (size_t first = 0; first < rows.width; first += 2 * kPanelWidth, pairs += kPanelWidth) {
      UNROLLED for (size_t lane = 0; lane < kPanelWidth; lane += V::kLanes) {
        Store(Pair(level(first + lane), level(first + kPanelWidth + lane)), pairs + lane);
      }
    }
  }
}

// Rounds each column times its factor into panels whose depth runs down the rows.
template <typename V>
void PairRows(const FloatRows& given, const float* factors, uint32_t* panels) {
  using Floats = typename V::Floats;
  const FloatRows rows = given;
  const size_t depth = PairCount(rows.count);
  for (size_t at = 0; at / kPanelWidth * kPanelWidth < rows.width; at += V::kLanes) {
    const auto load = [&](size_t row) {
      if (row >= rows.count) return Floats{};
      return LoadUpTo<Floats>(rows.data + row * rows.stride, at, rows.width);
    };
    const Floats factor = Load<Floats>(factors + at);
    uint32_t* column = panels + at / kPanelWidth * depth * kPanelWidth + at % kPanelWidth;
    for (size_t pair = 0; pair < depth; ++pair) {
      const size_t row = pair + pair / kPanelWidth * kPanelWidth;
      Store(Pair(Rounded<V>(load(row), factor), Rounded<V>(load(row + kPanelWidth), factor)),
            column + pair * kPanelWidth);
    }
  }
}

// Sets each row to exp(score + mask - the highest of these), and writes 1 / its total. Each pass
// covers all rows, since within a short one every step waits for the step before.
template <typename V, typename Score>
INLINED void Exponentiate(const Scores& given, float* inverses, Score score) {
  using Floats = typename V::Floats;
  constexpr int32_t kLanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Scores scores = given;
  const size_t count = scores.mask.width, whole = count / V::kLanes * V::kLanes;
  const auto exists = Load<typename V::Ints>(kLanes) < static_cast<int32_t>(count - whole);
  const Floats lowest = V::Splat(-__builtin_inff());
  float* const highest = inverses;
  for (size_t i = 0; i < scores.mask.count; ++i) {
    float* row = static_cast<float*>(scores.data) + i * scores.stride;
    const float* mask = scores.mask.data ? scores.mask.data + i * scores.mask.stride : nullptr;
    Floats highs[2] = {lowest, lowest};
    const auto keep = [&](size_t at, Floats value) {
      Store(value, row + at);
      const Floats higher = V::Max(value, highs[0]);
      highs[0] = highs[1];
      highs[1] = higher;
    };
    for (size_t at = 0; at < whole; at += V::kLanes) {
      keep(at, mask ? score(row + at) + Load<Floats>(mask + at) : score(row + at));
    }
    if (whole < count) {
      const Floats value = score(row + whole);
      keep(whole, exists ? (mask ? value + LoadUpTo<Floats>(mask, whole, count) : value) : lowest);
    }
    highest[i] = Across<V>(V::Max(highs[0], highs[1]), kLarger);
  }
  for (size_t i = 0; i < scores.mask.count; ++i) {
    float* row = static_cast<float*>(scores.data) + i * scores.stride;
    const float high = highest[i];
    Floats totals{};
    for (size_t at = 0; at < count; at += V::kLanes) {
      const Floats weight = Exp<V>(Load<Floats>(row + at) - high);
      Store(weight, row + at);
      totals += weight;
    }
    inverses[i] = 1 / Across<V>(totals, kSum);
  }
}

// In place, on floats. Their scale is in them already.
template <typename V>
void Softmax(const Scores& scores, float* scratch) {
  using Floats = typename V::Floats;
  Exponentiate<V>(scores, scratch, [](const float* from) { return Load<Floats>(from); });
  for (size_t i = 0; i < scores.mask.count; ++i) {
    float* row = static_cast<float*>(scores.data) + i * scores.stride;
    const float inverse = scratch[i];
    for (size_t at = 0, count = scores.mask.width; at < count; at += V::kLanes) {
      Store(Load<Floats>(row + at) * inverse, row + at);
    }
  }
}

// Behind one dominant key, each of many others would round to nothing. So each lane rounds its
// running total, and a key takes what that has grown by. A key without weight takes nothing.
template <typename V>
INLINED void PairShares(const float* row, size_t count, float factor, uint32_t* pairs) {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  constexpr int kHalf = kPanelVectors<V>;
  Floats totals[2 * kHalf] = {};
  Words given[2 * kHalf];
  UNROLLED for (Words& each : given) each = Words(V::Splat(kRounder));
  for (size_t first = 0; first < count; first += 2 * kPanelWidth, pairs += kPanelWidth) {
    const auto level = [&](int i) INLINED_LAMBDA {
      const size_t at = first + i * V::kLanes;
      if (at >= count) return Words{};
      totals[i] = V::MultiplyAdd(Load<Floats>(row + at), V::Splat(factor), totals[i]);
      const Words before = given[i];
      return (given[i] = Words(totals[i] + kRounder)) - before;
    };
    UNROLLED for (int i = 0; i < kHalf; ++i)
        Store(level(i) | level(kHalf + i) << 16, pairs + i * V::kLanes);
  }
}

// Of sums * scale, as rows of pairs that add up to about `most` at most. For each row it writes
// what a level is worth.
template <typename V>
void SoftmaxPairs(const Scores& scores, float scale, float most, uint32_t* pairs, float* worth) {
  using Ints = typename V::Ints;
  Exponentiate<V>(scores, worth,
                  [=](const float* from) { return ToFloats<V>(Load<Ints>(from)) * scale; });
  const size_t count = scores.mask.width;
  for (size_t i = 0; i < scores.mask.count; ++i, pairs += PairCount(count)) {
    const float factor = kSmaller(most * worth[i], float{INT16_MAX - 2});
    PairShares<V>(static_cast<float*>(scores.data) + i * scores.stride, count, factor, pairs);
    worth[i] /= factor;
  }
}

// The sums and the columns' scales fill whole panels.
template <typename V>
void ScaleSums(const int32_t* sums, size_t count, float scale, const float* scales, float* output) {
  size_t i = 0;
  for (; i + V::kLanes <= count; i += V::kLanes) {
    const auto values = ToFloats<V>(Load<typename V::Ints>(sums + i));
    Store(values * scale * Load<typename V::Floats>(scales + i), output + i);
  }
  for (; i < count; ++i) output[i] = static_cast<float>(sums[i]) * scale * scales[i];
}

template <typename V>
constexpr AttentionKernels AttentionKernelsFor() {
  return {TransposePanel<V>, Softmax<V>,      FindPeaks<V>, PairColumns<V>,
          PairRows<V>,       SoftmaxPairs<V>, ScaleSums<V>};
}

}  // namespace
}  // namespace fusewright
