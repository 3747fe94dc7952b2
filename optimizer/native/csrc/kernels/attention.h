// softmax(scale * queries keys' + mask) values. Each head is read where it lies.
#pragma once

#include "kernels/dispatch.h"
#include "kernels/parallel.h"

namespace fusewright {

// Rows of floats, by batch, head and token. A stride of 0 repeats.
struct Heads {
  const float* data;
  size_t batch_stride, head_stride, token_stride;

  const float* Of(size_t batch, size_t head) const {
    return data + batch * batch_stride + head * head_stride;
  }
};

struct Attention {
  Heads queries, keys, values;
  Heads mask;  // A row of `key_count` for each query. Its data may be null.
  size_t batch, heads, query_count, key_count, key_width, value_width;  // The last three not 0.
  float scale;
  float* output;           // [batch, query_count, heads, value_width]
  bool may_round = false;  // To int16, whose products are twice as fast.
};

void Attend(const InstructionSet& set, const Attention& attention, const ParallelFor& parallel_for);

}  // namespace fusewright
