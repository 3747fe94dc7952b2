// What the microkernels for language models are given. Plain data, as in ../microkernel.h.
#pragma once

#include "kernels/microkernel.h"

namespace fusewright {

// Every block is a whole number of steps deep.
inline constexpr size_t kBlockStep = 16;
// A quad of each channel of a panel, or more in fewer bits; or a word for each, such as its scale.
inline constexpr size_t kLineBytes = kPanelWidth * kQuad;
// Matrices are padded to whole pairs of panels.
inline constexpr size_t kPanelPair = 2;
// A single row takes this many at once. Each is a stream from memory, and a core reads eight
// streams a fifth faster than one.
inline constexpr size_t kStreams = 8;
inline constexpr size_t kMaxTileRows = 6, kMaxTilePanels = 4;

// What a product may assume of the weights.
enum class Levels {
  kAny,
  kSmall,  // From 0 to 63.
  // Small, and a 16-bit lane holds the sum for half a block: the first two of each quad, or the
  // last two. Only a set with such lanes is told so.
  kBounded,
  // Bounded, with short scales that are int16 multiples of a unit for each channel, so that
  // widening the lanes also scales them. A panel starts with a line of its units.
  kBoundedInUnits,
};

// A panel holds, block after block: a line of scales, perhaps one of offsets, and the levels.
// In 6 bits, a step's last quad lies in the top bits of the other three.
struct BlockFormat {
  size_t bits, block, blocks;
  Levels levels;
  // The scales are bfloat16, so a line serves two blocks. The first has the upper halves.
  bool has_short_scales;
  // Zero points other than the middle level add `offset * the sum of the inputs`.
  bool has_offsets;
  int32_t middle;  // The stored level that stands for 0.
  size_t panel_bytes;
};

// How one block of one row of the input was quantized.
struct BlockGrid {
  // Of its sums: it cancels the weights' middle level. Bounded ones have one for each lane.
  int32_t start;
  float scale;
  float sum;  // Of its restored values.
};

// Adjacent rows that are multiplied together. They take turns: each step of their levels, and each
// of their grids. The height is the set's `tile_rows`, or a power of two below that.
struct BlockTile {
  int8_t* levels;
  BlockGrid* grids;
  size_t height;
};

// RMSNorm along a row.
struct Norm {
  const float* gain;  // Null for none.
  float epsilon;
};

// output = (sums + bias) [* the gate] [+ residual], where for g = gate_sums + gate_bias the gate is
// g * sigmoid(linear * g + cubic * g^3). Sums and biases are readable to a whole panel.
struct BlockEpilogue {
  const float *sums, *bias, *gate_sums, *gate_bias;
  float linear, cubic;
  const float* residual;
  float* output;
  size_t rows, channels, sums_stride, stride;
};

// One position's angles, for the first 2 * `pairs` values of a head.
struct Rotation {
  const float *cosines, *sines;
  size_t pairs;
  bool is_interleaved;  // A pair is two neighbours, and not one value from each half.
};

// Attention takes this many keys at a time, and corrects what it has summed when a peak rises.
inline constexpr size_t kKeysAtOnce = 64;
inline constexpr size_t kMaxQueries = 48;

// Up to the set's `queries_at_once`, on one head of the cache.
struct QueryTile {
  const float *keys, *values;
  size_t width, count;
  // Query i sees keys first[i] to end[i] - 1, which is at least one. Neither list ever falls.
  int32_t first[kMaxQueries], end[kMaxQueries];
  float* rows;     // Has room for `queries_at_once`. Their results take the queries' place.
  float* scratch;  // For `queries_at_once` times 2 * width + kKeysAtOnce.
};

struct LanguageKernels {
  size_t tile_rows, queries_at_once;
  bool has_signed_bytes;  // Whether 8-bit weights are packed less their middle level.
  bool has_short_lanes;   // Whether it gains from Levels::kBounded.

  // `scratch` holds one row of whole blocks.
  void (*quantize)(const float* rows, size_t depth, const Norm&, const BlockFormat&, float* scratch,
                   const BlockTile&);
  // From 4 or 6 bits to a byte for each level.
  void (*unpack)(const BlockFormat&, const uint8_t* panels, size_t count, uint8_t* unpacked);
  // Writes rows of `count` panels, which is even. Several rows take only 8 bits, and meanwhile
  // fetch a line for each step from `ahead` on, which need not be readable.
  void (*multiply)(const BlockTile&, const BlockFormat&, const uint8_t* panels, size_t count,
                   uintptr_t ahead, float* sums);
  void (*finish)(const BlockEpilogue&);
  void (*normalize)(const float* row, size_t count, const Norm&, float* output);

  void (*rotate)(const float* head, size_t width, const Rotation&, float factor, float* output);
  void (*attend)(const QueryTile&);
};

}  // namespace fusewright
