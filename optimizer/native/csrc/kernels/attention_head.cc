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
// Behind one dominant key, many others may each round to nothing. Where more than this share of a
// query is lost so, a second product takes the remainders.
constexpr float kMaxLostShare = 1e-3f;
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

// Writes each column's largest magnitude, and returns the largest of all, or NaN.
float FindPeaks(const AttentionKernels& kernels, const FloatRows& rows, float* peaks) {
  kernels.find_peaks(rows, peaks);
  int32_t largest = 0;
  for (size_t i = 0; i < rows.width; ++i) {
    int32_t bits;
    std::memcpy(&bits, peaks + i, sizeof bits);
    largest = std::max(largest, bits);
  }
  float peak;
  std::memcpy(&peak, &largest, sizeof peak);
  return peak;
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
  float* steps = scratch.Take<float>(std::max(RoundUp(key_width, kPanelWidth), value_room));
  const float query_peak = std::max(FindPeaks(kernels, head.queries, steps), kSmallestPeak);
  const float key_peak = std::max(FindPeaks(kernels, head.keys, steps), kSmallestPeak);
  const float value_peak = FindPeaks(kernels, head.values, steps);
  const float levels = std::min<float>(std::sqrt(INT32_MAX / key_width) - 1, INT16_MAX - 1);
  const float scale = head.scale * (query_peak / levels) * (key_peak / levels);
  const float error = scale * levels * std::sqrt(key_width / 6.0f);
  if (!(error <= kMaxScoreError && value_peak <= FLT_MAX)) return false;

  const Blocks blocks(head.queries.count, kBlockQueries);
  float* factors = scratch.Take<float>(value_room);
  auto* keys = scratch.Take<uint32_t>(room * key_pairs);
  auto* values = scratch.Take<uint32_t>(value_room * share_pairs);
  auto* paired = scratch.Take<uint32_t>(std::max(blocks.Largest(), kPanelWidth) * key_pairs);
  auto* shares = scratch.Take<uint32_t>(blocks.Largest() * share_pairs);
  auto* sums = scratch.Take<int32_t>(blocks.Largest() * room);
  auto* mixed = scratch.Take<int32_t>(blocks.Largest() * value_room);
  float* rest = scratch.Take<float>(value_room);

  for (size_t first = 0; first < key_count; first += kPanelWidth) {
    const FloatRows some = Some(head.keys, PanelOfKeys(first, key_count));
    kernels.pair_columns(some, levels / key_peak, paired);
    kernels.transpose_panel(RowsOf(paired, key_pairs, key_pairs), some.count,
                            keys + first * key_pairs);
  }
  for (size_t i = 0; i < value_room; ++i) {
    steps[i] = (steps[i] > kSmallestPeak ? steps[i] : kSmallestPeak) / kValueLevels;
    factors[i] = 1 / steps[i];
  }
  kernels.pair_rows(head.values, factors, values);

  const float most = kShares - static_cast<float>(key_count);  // Each may be rounded up.
  for (size_t block = 0; block < blocks.Count(); ++block) {
    const Range rows = blocks[block];
    const Scores scores{sums, room, Some(head.mask, rows)};
    float by_row[kMaxBlockQueries], worth[kMaxBlockQueries];
    float* const output = head.output + rows.first * head.output_stride;
    kernels.pair_columns(Some(head.queries, rows), levels / query_peak, paired);
    MultiplyPaired(set, paired, key_pairs, rows.count, keys, room, sums);
    const float lost =
        kernels.softmax_pairs(scores, scale, most, kMaxLostShare, shares, by_row, worth);
    MultiplyPaired(set, shares, share_pairs, rows.count, values, value_room, mixed);
    for (size_t row = 0; row < rows.count; ++row) {
      kernels.scale_sums(mixed + row * value_room, width, worth[row], steps,
                         output + row * head.output_stride);
    }
    if (lost <= kMaxLostShare) continue;

    const float finer = std::min<float>(most / key_count, INT16_MAX);  // None is over half a level.
    kernels.keep_remainders(scores, by_row);
    kernels.pair_columns({static_cast<float*>(scores.data), room, rows.count, key_count}, finer,
                         shares);
    MultiplyPaired(set, shares, share_pairs, rows.count, values, value_room, mixed);
    for (size_t row = 0; row < rows.count; ++row) {
      kernels.scale_sums(mixed + row * value_room, width, worth[row] / finer, steps, rest);
      for (size_t i = 0; i < width; ++i) output[row * head.output_stride + i] += rest[i];
    }
  }
  return true;
}

}  // namespace fusewright
