#include "kernels/attention.h"

#include "kernels/destination.h"
#include "kernels/scratch.h"

namespace fusewright {
namespace {

constexpr size_t kBlockQueries = 24;

// Panels of 16 keys. Those past the last are zeros.
void PackKeys(const Attention& attention, const float* keys, float* packed) {
  const size_t width = attention.key_width, count = attention.key_count;
  std::fill(packed + count / kPanelWidth * kPanelWidth * width,
            packed + RoundUp(count, kPanelWidth) * width, 0.0f);
  for (size_t key = 0; key < count; ++key, keys += attention.keys.token_stride) {
    float* column = packed + key / kPanelWidth * kPanelWidth * width + key % kPanelWidth;
#pragma GCC unroll 8
    for (size_t i = 0; i < width; ++i) column[i * kPanelWidth] = keys[i];
  }
}

void PackValues(const Attention& attention, const float* values, float* packed) {
  const size_t width = attention.value_width, count = attention.key_count;
  if (width < kPanelWidth) std::fill_n(packed, count * kPanelWidth, 0.0f);
  for (size_t panel = 0; panel * kPanelWidth < width; ++panel) {
    const Range channels = PanelOf(panel, width);
    CopyRows(packed + panel * count * kPanelWidth, kPanelWidth * sizeof(float),
             values + channels.first, attention.values.token_stride * sizeof(float), count,
             channels.count * sizeof(float));
  }
}

Rows FloatRows(const float* first, size_t stride, size_t depth) {
  return {reinterpret_cast<const uint8_t*>(first), stride * sizeof(float), depth * sizeof(float)};
}

// Multiplies by one panel, and every channel by the same factor.
class Multiplier {
 public:
  Multiplier(const VectorKernels& kernels, float factor) : multiply_(kernels.multiply_floats) {
    std::fill_n(scale_, kPanelWidth, factor);
  }

  void operator()(const Rows& rows, const float* panel, Target target) const {
    target.channel = 0;
    multiply_(rows, panel, nullptr, {scale_, bias_, nullptr, 0, Element::kFloat, 0}, target);
  }

 private:
  Multiply* multiply_;
  float scale_[kPanelWidth], bias_[kPanelWidth] = {};
};

void AttendOneHead(const VectorKernels& kernels, const Attention& attention, size_t batch,
                   size_t head) {
  const size_t key_count = attention.key_count, room = RoundUp(key_count, kPanelWidth);
  const size_t key_width = attention.key_width, value_width = attention.value_width;
  const Blocks blocks{attention.query_count, kBlockQueries};
  Scratch scratch;
  float* keys = scratch.Take<float>(room * key_width);
  float* values = scratch.Take<float>(key_count * RoundUp(value_width, kPanelWidth));
  float* scores = scratch.Take<float>(blocks.Largest() * room);
  PackKeys(attention, attention.keys.Of(batch, head), keys);
  PackValues(attention, attention.values.Of(batch, head), values);

  const Multiplier score(kernels, attention.scale), weigh(kernels, 1);
  const Heads &queries = attention.queries, &mask = attention.mask;
  const size_t row_width = attention.heads * value_width;
  float* output = attention.output + batch * attention.query_count * row_width + head * value_width;
  for (size_t block = 0; block < blocks.Count(); ++block) {
    const Range rows = blocks[block];
    const float* asking = queries.Of(batch, head) + rows.first * queries.token_stride;
    for (size_t key = 0; key < room; key += kPanelWidth) {
      score(FloatRows(asking, queries.token_stride, key_width), keys + key * key_width,
            {scores + key, room, {}, nullptr, rows.count, 0, 1});
    }
    for (size_t row = 0; row < rows.count; ++row) {
      const size_t at = (rows.first + row) * mask.token_stride;
      kernels.softmax_row(scores + row * room, key_count,
                          mask.data ? mask.Of(batch, head) + at : nullptr);
    }
    for (size_t panel = 0; panel * kPanelWidth < value_width; ++panel) {
      WithTarget({output, attention.query_count, row_width}, Element::kFloat, rows,
                 PanelOf(panel, value_width), [&](const Target& target) {
                   weigh(FloatRows(scores, room, key_count),
                         values + panel * key_count * kPanelWidth, target);
                 });
    }
  }
}

}  // namespace

void Attend(const VectorKernels& kernels, const Attention& attention,
            const ParallelFor& parallel_for) {
  const size_t scores = attention.query_count * attention.key_count;
  ForEachRow(attention.batch * attention.heads, scores * kElementCost, parallel_for, [&](size_t i) {
    AttendOneHead(kernels, attention, i / attention.heads, i % attention.heads);
  });
}

}  // namespace fusewright
