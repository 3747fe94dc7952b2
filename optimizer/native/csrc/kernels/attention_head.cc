#include "kernels/attention_head.h"

#include <cfloat>
#include <cmath>

#include "kernels/destination.h"
#include "kernels/scratch.h"

namespace fusewright {
namespace {

constexpr size_t kBlockQueries = 24, kMaxBlockQueries = kBlockQueries + kBlockQueries / 2;

// Values are rounded to this many levels on each side of 0, and the shares of one query add up to
// kShares at most. So no sum of their products overflows.
constexpr float kValueLevels = 4095, kShares = 1 << 19;
// Beyond this, the shares of keys that weigh the same get too coarse.
constexpr size_t kMaxPairedKeys = 8192;
// The standard deviation that a score's error could have, were every element at its peak. Those of
// real models are a tenth of that.
constexpr float kMaxScoreError = 0.03f;

template <typename T>
Rows RowsOf(const T* first, size_t stride, size_t depth) {
  return {reinterpret_cast<const uint8_t*>(first), stride * sizeof(T), depth * sizeof(T)};
}

FloatRows Some(const FloatRows& rows, Range some) {
  if (!rows.data) return {nullptr, 0, some.count, rows.width};
  return {rows.data + some.first * rows.stride, rows.stride, some.count, rows.width};
}

Range PanelOfKeys(size_t first, size_t count) {
  return {first, std::min(kPanelWidth, count - first)};
}

// Calls multiply(panels, target) until the `columns` of the output, in whole panels, are covered.
template <typename T, typename Visit>
void ForEachSpan(size_t panels_at_once, const T* packed, size_t depth, void* output, size_t rows,
                 size_t columns, Visit multiply) {
  for (size_t first = 0, panels; first < columns; first += panels * kPanelWidth) {
    panels = PanelsToTake((columns - first) / kPanelWidth, panels_at_once);
    multiply(packed + first * depth,
             Target{static_cast<T*>(output) + first, columns, {}, nullptr, rows, 0, panels});
  }
}

// Scales every column by the same factor.
void MultiplyFloats(const VectorKernels& kernels, const Rows& input, size_t rows,
                    const float* packed, size_t columns, float factor, float* output) {
  float scale[kMaxPanels * kPanelWidth], bias[kMaxPanels * kPanelWidth] = {};
  std::fill(std::begin(scale), std::end(scale), factor);
  const Epilogue epilogue{scale, bias, nullptr, 0, Element::kFloat, 0};
  ForEachSpan(kernels.panels_at_once, packed, input.depth / kQuad, output, rows, columns,
              [&](const float* panels, const Target& target) {
                kernels.multiply_floats(input, panels, nullptr, epilogue, target);
              });
}

void MultiplyPaired(const InstructionSet& set, const uint32_t* pairs, size_t depth, size_t rows,
                    const uint32_t* packed, size_t columns, int32_t* output) {
  ForEachSpan(set.vectors.panels_at_once, packed, depth, output, rows, columns,
              [&](const uint32_t* panels, const Target& target) {
                set.multiply_pairs(RowsOf(pairs, depth, depth), panels, nullptr, kBareSums, target);
              });
}

// Writes each column's largest magnitude, for whole pairs, and returns whether all are finite.
bool FindPeaks(const AttentionKernels& kernels, const FloatRows& rows, float* peaks) {
  kernels.find_peaks(rows, peaks);
  std::fill(peaks + rows.width, peaks + 2 * PairCount(rows.width), 0.0f);
  int is_finite = 1;
  for (size_t i = 0; i < 2 * PairCount(rows.width); ++i) {
    is_finite &= peaks[i] <= FLT_MAX;
    peaks[i] = std::max(peaks[i], kSmallestPeak);
  }
  return is_finite;
}

// Turns the peaks of the queries' and the keys' columns into factors, and returns what 1 in a sum
// of products is then worth. A column gets as many levels on both sides, by its share of the
// largest sum, so that a few large columns do not make the others coarse.
double ShareLevels(float* queries, float* keys, size_t width) {
  double total = 0, largest = 0;
  for (size_t i = 0; i < width; ++i) {
    const double product = double{queries[i]} * keys[i];
    total += product;
    largest = std::max(largest, product);
  }
  const double length = std::sqrt(INT32_MAX) - std::sqrt(width);  // Each level may be rounded up.
  const double root = std::max(std::sqrt(total) / length, std::sqrt(largest) / (INT16_MAX - 1));
  for (size_t i = 0; i < width; ++i) {
    const auto levels = static_cast<float>(std::sqrt(queries[i]) / root * std::sqrt(keys[i]));
    queries[i] = levels / queries[i];
    keys[i] = levels / keys[i];
  }
  return root * root;
}

}  // namespace

void AttendInFloats(const VectorKernels& kernels, const Head& head) {
  const size_t key_count = head.keys.count, room = RoundUp(key_count, kPanelWidth);
  const size_t key_width = head.keys.width, value_room = RoundUp(head.values.width, kPanelWidth);
  const Blocks blocks(head.queries.count, kBlockQueries);
  Scratch scratch;
  float* keys = scratch.Take<float>(room * key_width);
  float* values = scratch.Take<float>(key_count * value_room);
  float* scores = scratch.Take<float>(blocks.Largest() * room);
  float* mixed = scratch.Take<float>(blocks.Largest() * value_room);

  for (size_t first = 0; first < key_count; first += kPanelWidth) {
    const FloatRows some = Some(head.keys, PanelOfKeys(first, key_count));
    kernels.attention.transpose_panel(RowsOf(some.data, some.stride, key_width), some.count,
                                      keys + first * key_width);
  }
  for (size_t first = 0; first < value_room; first += kPanelWidth) {
    const size_t width = std::min(kPanelWidth, head.values.width - first);
    float* panel = values + first * key_count;
    if (width < kPanelWidth) std::fill_n(panel, key_count * kPanelWidth, 0.0f);
    kernels.copy_rows(panel, kPanelWidth * kQuad, head.values.data + first,
                      head.values.stride * kQuad, key_count, width * kQuad);
  }

  for (size_t block = 0; block < blocks.Count(); ++block) {
    const Range rows = blocks[block];
    const FloatRows asking = Some(head.queries, rows);
    MultiplyFloats(kernels, RowsOf(asking.data, asking.stride, key_width), rows.count, keys, room,
                   head.scale, scores);
    float by_row[kMaxBlockQueries];
    kernels.attention.softmax({scores, room, Some(head.mask, rows)}, by_row);
    MultiplyFloats(kernels, RowsOf(scores, room, key_count), rows.count, values, value_room, 1,
                   mixed);
    kernels.copy_rows(head.output + rows.first * head.output_stride, head.output_stride * kQuad,
                      mixed, value_room * kQuad, rows.count, head.values.width * kQuad);
  }
}

bool AttendInPairs(const InstructionSet& set, const Head& head) {
  const AttentionKernels& kernels = set.vectors.attention;
  const size_t key_count = head.keys.count, room = RoundUp(key_count, kPanelWidth);
  const size_t key_width = head.keys.width, value_room = RoundUp(head.values.width, kPanelWidth);
  const size_t key_pairs = PairCount(key_width), share_pairs = PairCount(key_count);
  const size_t width = head.values.width;
  if (key_count > kMaxPairedKeys) return false;

  Scratch scratch;
  float* query_factors = scratch.Take<float>(2 * key_pairs);
  float* key_factors = scratch.Take<float>(2 * key_pairs);
  float* steps = scratch.Take<float>(2 * PairCount(width));
  if (!FindPeaks(kernels, head.queries, query_factors) ||
      !FindPeaks(kernels, head.keys, key_factors) || !FindPeaks(kernels, head.values, steps))
    return false;
  const double scale = head.scale * ShareLevels(query_factors, key_factors, key_width);
  if (scale * std::sqrt(INT32_MAX / 6.0) > kMaxScoreError) return false;

  const Blocks blocks(head.queries.count, kBlockQueries);
  float* factors = scratch.Take<float>(value_room);
  auto* keys = scratch.Take<uint32_t>(room * key_pairs);
  auto* values = scratch.Take<uint32_t>(value_room * share_pairs);
  auto* paired = scratch.Take<uint32_t>(std::max(blocks.Largest(), kPanelWidth) * key_pairs);
  auto* shares = scratch.Take<uint32_t>(blocks.Largest() * share_pairs);
  auto* sums = scratch.Take<int32_t>(blocks.Largest() * room);
  auto* mixed = scratch.Take<int32_t>(blocks.Largest() * value_room);

  for (size_t first = 0; first < key_count; first += kPanelWidth) {
    const FloatRows some = Some(head.keys, PanelOfKeys(first, key_count));
    kernels.pair_columns(some, key_factors, paired);
    kernels.transpose_panel(RowsOf(paired, key_pairs, key_pairs), some.count,
                            keys + first * key_pairs);
  }
  for (size_t i = 0; i < value_room; ++i) {
    steps[i] /= kValueLevels;
    factors[i] = 1 / steps[i];
  }
  kernels.pair_rows(head.values, factors, values);

  const float most = kShares - 2 * kPanelWidth;  // Each lane may be rounded up.
  for (size_t block = 0; block < blocks.Count(); ++block) {
    const Range rows = blocks[block];
    const Scores scores{sums, room, Some(head.mask, rows)};
    float worth[kMaxBlockQueries];
    float* const output = head.output + rows.first * head.output_stride;
    kernels.pair_columns(Some(head.queries, rows), query_factors, paired);
    MultiplyPaired(set, paired, key_pairs, rows.count, keys, room, sums);
    kernels.softmax_pairs(scores, static_cast<float>(scale), most, shares, worth);
    MultiplyPaired(set, shares, share_pairs, rows.count, values, value_room, mixed);
    for (size_t row = 0; row < rows.count; ++row) {
      kernels.scale_sums(mixed + row * value_room, width, worth[row], steps,
                         output + row * head.output_stride);
    }
  }
  return true;
}

}  // namespace fusewright
