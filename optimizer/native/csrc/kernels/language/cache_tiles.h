// Attention on keys and values as the cache holds them, with an online softmax.
//
// Many queries each take a lane, so that keys and values are only ever broadcast, and the softmax
// needs no sum across lanes. A few queries, as in one step of a decoder, would leave most lanes
// idle, so there the lanes run along a head.
#pragma once

#include "kernels/language/lanes.h"
#include "kernels/language/microkernel.h"

namespace fusewright {
namespace {

// Finite, so that a query which has seen no key yet gets no NaN from infinity less infinity.
constexpr float kBeforeAnyScore = -__FLT_MAX__;

template <typename V>
void RotateHead(const float* __restrict head, size_t width, const Rotation& rotation, float factor,
                float* __restrict output) {
  const size_t pairs = rotation.pairs;
  const float *cosines = rotation.cosines, *sines = rotation.sines;
  const auto turn = [&](size_t pair, size_t x, size_t y) INLINED_LAMBDA {
    output[x] = (head[x] * cosines[pair] - head[y] * sines[pair]) * factor;
    output[y] = (head[y] * cosines[pair] + head[x] * sines[pair]) * factor;
  };
  if (rotation.is_interleaved) {
    for (size_t i = 0; i < pairs; ++i) turn(i, 2 * i, 2 * i + 1);
  } else {
    for (size_t i = 0; i < pairs; ++i) turn(i, i, pairs + i);
  }
  for (size_t i = 2 * pairs; i < width; ++i) output[i] = head[i] * factor;
}

template <typename V>
INLINED typename V::Ints LaneNumbers() {
  constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return Load<typename V::Ints>(kNumbers);
}

// Part of the cache, read as a matrix either way round.
struct Strided {
  const float* data;
  size_t rows, row_stride, depth, depth_stride;
};

// result = left * right, plus result * kept unless that is null. Both are `Columns` vectors wide.
template <typename V, int Columns, int Height>
void MultiplyByQueries(Strided left, const typename V::Floats* right,
                       const typename V::Floats* kept, typename V::Floats* result) {
  using Floats = typename V::Floats;
  for (; left.rows >= Height; left.rows -= Height, left.data += Height * left.row_stride) {
    Floats sums[Height * Columns];
    UNROLLED for (int i = 0; i < Height * Columns; ++i) {
      sums[i] = kept ? result[i] * kept[i % Columns] : Floats{};
    }
    size_t k = 0;
    do {
      UNROLLED for (int row = 0; row < Height; ++row) {
        const Floats one = V::Splat(left.data[row * left.row_stride + k * left.depth_stride]);
        UNROLLED for (int i = 0; i < Columns; ++i) {
          Floats& sum = sums[row * Columns + i];
          sum = V::MultiplyAdd(one, right[k * Columns + i], sum);
        }
      }
    } while (++k < left.depth);
    UNROLLED for (int i = 0; i < Height * Columns; ++i)* result++ = sums[i];
  }
  if constexpr (Height > 1) MultiplyByQueries<V, Columns, Height / 2>(left, right, kept, result);
}

template <typename V, int Columns, int Height>
void AttendMany(const QueryTile& tile) {
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  constexpr size_t kQueries = Columns * V::kLanes;
  const size_t width = tile.width, last = tile.count - 1;
  Floats* const queries = reinterpret_cast<Floats*>(tile.scratch);
  Floats *const mixed = queries + width * Columns, *const scores = mixed + width * Columns;

  for (size_t i = tile.count * width; i < kQueries * width; ++i) tile.rows[i] = 0;
  TransposeMatrix<V>(tile.rows, kQueries, width, tile.scratch);
  for (size_t i = 0; i < width * Columns; ++i) mixed[i] = Floats{};
  Floats peaks[Columns], totals[Columns] = {}, kept[Columns];
  for (Floats& peak : peaks) peak = V::Splat(kBeforeAnyScore);

  for (size_t start = tile.first[0], end = tile.end[last]; start < end; start += kKeysAtOnce) {
    const size_t count = end - start < kKeysAtOnce ? end - start : kKeysAtOnce;
    MultiplyByQueries<V, Columns, Height>({tile.keys + start * width, count, width, width, 1},
                                          queries, nullptr, scores);
    for (int column = 0; column < Columns; ++column) {
      const Ints from = Load<Ints>(tile.first + column * V::kLanes);
      const Ints to = Load<Ints>(tile.end + column * V::kLanes);
      Floats peak = peaks[column], total{};
      for (size_t i = 0; i < count; ++i) {
        Floats& score = scores[i * Columns + column];
        const auto key = static_cast<int32_t>(start + i);
        if (key < tile.first[last]) score = from <= key ? score : V::Splat(-__builtin_inff());
        if (key >= tile.end[0]) score = key < to ? score : V::Splat(-__builtin_inff());
        peak = V::Max(score, peak);
      }
      for (size_t i = 0; i < count; ++i) {
        Floats& score = scores[i * Columns + column];
        total += score = Exp<V>(score - peak);
      }
      kept[column] = Exp<V>(peaks[column] - peak);
      totals[column] = totals[column] * kept[column] + total;
      peaks[column] = peak;
    }
    MultiplyByQueries<V, Columns, Height>({tile.values + start * width, width, 1, count, width},
                                          scores, kept, mixed);
  }
  for (Floats& total : totals) total = 1.0f / total;
  for (size_t i = 0; i < width * Columns; ++i) mixed[i] *= totals[i % Columns];
  TransposeMatrix<V>(reinterpret_cast<float*>(mixed), width, kQueries, tile.rows);
}

// The scores of up to kLanes keys; the other lanes get minus infinity.
template <typename V>
INLINED typename V::Floats ScoreKeys(const float* query, const float* keys, size_t count,
                                     size_t width) {
  using Floats = typename V::Floats;
  Floats sums[V::kLanes];
  UNROLLED for (size_t key = 0; key < V::kLanes; ++key) {
    const size_t row = (key < count ? key : 0) * width;
    Floats sum{};
    for (size_t i = 0; i < width; i += V::kLanes) {
      sum = V::MultiplyAdd(Load<Floats>(query + i), Load<Floats>(keys + row + i), sum);
    }
    sums[key] = sum;
  }
  const auto is_key = LaneNumbers<V>() < static_cast<int32_t>(count);
  return is_key ? SumEach<V>(sums) : V::Splat(-__builtin_inff());
}

// mixed = mixed * kept + shares * values, from value `first` of the head on.
template <typename V, int Columns>
INLINED void MixValues(const float* shares, const float* values, size_t count, size_t width,
                       float kept, float* mixed, size_t first = 0) {
  using Floats = typename V::Floats;
  for (; first + Columns * V::kLanes <= width; first += Columns * V::kLanes) {
    Floats sums[Columns];
    UNROLLED for (int i = 0; i < Columns; ++i) {
      sums[i] = Load<Floats>(mixed + first + i * V::kLanes) * kept;
    }
    for (size_t key = 0; key < count; ++key) {
      UNROLLED for (int i = 0; i < Columns; ++i) {
        const Floats value = Load<Floats>(values + key * width + first + i * V::kLanes);
        sums[i] = V::MultiplyAdd(V::Splat(shares[key]), value, sums[i]);
      }
    }
    UNROLLED for (int i = 0; i < Columns; ++i) Store(sums[i], mixed + first + i * V::kLanes);
  }
  if constexpr (Columns > 1) {
    MixValues<V, Columns / 2>(shares, values, count, width, kept, mixed, first);
  }
}

// Brings keys and values in as kStreams streams. The products would read them as one.
INLINED void FetchStretch(const QueryTile& tile, size_t first, size_t count) {
  constexpr size_t kParts = kStreams / 2;
  const size_t part = count * tile.width / kParts;
  for (size_t i = first * tile.width, end = i + part; i < end; i += kLineBytes / sizeof(float)) {
    UNROLLED for (size_t at = 0; at < kParts; ++at) {
      __builtin_prefetch(tile.keys + i + at * part);
      __builtin_prefetch(tile.values + i + at * part);
    }
  }
}

// The queries take turns on each stretch of the cache, so that it comes from memory once.
template <typename V>
void AttendFew(const QueryTile& tile) {
  using Floats = typename V::Floats;
  const size_t width = tile.width, last_end = tile.end[tile.count - 1];
  float *const mixed = tile.scratch, *const shares = mixed + tile.count * width;
  float peaks[V::kLanes], totals[V::kLanes] = {};
  for (float& peak : peaks) peak = kBeforeAnyScore;
  for (size_t i = 0; i < tile.count * width; ++i) mixed[i] = 0;

  for (size_t stretch = tile.first[0]; stretch < last_end; stretch += kKeysAtOnce) {
    FetchStretch(tile, stretch,
                 last_end - stretch < kKeysAtOnce ? last_end - stretch : kKeysAtOnce);
    for (size_t query = 0; query < tile.count; ++query) {
      const size_t first = tile.first[query], end = tile.end[query], next = stretch + kKeysAtOnce;
      const size_t start = first > stretch ? first : stretch, stop = end < next ? end : next;
      if (start >= stop) continue;
      const size_t count = stop - start;
      const float *keys = tile.keys + start * width, *values = tile.values + start * width;

      Floats highs = V::Splat(peaks[query]), total{};
      for (size_t i = 0; i < count; i += V::kLanes) {
        const Floats scores =
            ScoreKeys<V>(tile.rows + query * width, keys + i * width, count - i, width);
        Store(scores, shares + i);
        highs = V::Max(scores, highs);
      }
      const float peak = Across<V>(highs, kLarger), kept = Exp<V>(V::Splat(peaks[query] - peak))[0];
      for (size_t i = 0; i < count; i += V::kLanes) {
        const Floats share = Exp<V>(Load<Floats>(shares + i) - peak);
        Store(share, shares + i);
        total += share;
      }
      totals[query] = totals[query] * kept + Across<V>(total, kSum);
      peaks[query] = peak;
      MixValues<V, 8>(shares, values, count, width, kept, mixed + query * width);
    }
  }
  for (size_t query = 0; query < tile.count; ++query) {
    const float inverse = 1 / totals[query];
    for (size_t i = query * width; i < (query + 1) * width; ++i) tile.rows[i] = mixed[i] * inverse;
  }
}

template <typename S>
void AttendTile(const QueryTile& tile) {
  using V = typename S::Vectors;
  if (tile.count <= V::kLanes / 2 && tile.width % V::kLanes == 0) return AttendFew<V>(tile);
  if (tile.count <= V::kLanes) return AttendMany<V, 1, 8>(tile);
  AttendMany<V, S::kQueryVectors, S::kKeyRows>(tile);
}

}  // namespace
}  // namespace fusewright
