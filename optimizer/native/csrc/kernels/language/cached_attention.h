// Causal attention with grouped heads, over a cache that it first extends with the new tokens.
#pragma once

#include "kernels/language/microkernel.h"
#include "kernels/parallel.h"

namespace fusewright {

// Both are [batch, shared heads, slots, width]. Where they are one buffer, only the new tokens'
// slots are written. Otherwise the slots after those are cleared.
struct Cache {
  const float* past;
  float* present;
};

struct CachedAttention {
  size_t batch, tokens, heads, shared_heads, width;
  const float* input;  // [batch, tokens, heads + 2 * shared heads, width]: queries, keys, values.
  Cache keys, values;
  size_t past_slots, slots;
  const int32_t* last_tokens;  // For each sequence, the position of its last real token.
  bool is_prompt;              // The tokens start at 0, and any after the last are padding.
  size_t window;               // A token sees this many at most, itself included.
  float scale;
  Rotation rotation;  // Of position 0. The others follow.
  float* output;      // [batch, tokens, heads, width]

  // The position of a sequence's first new token.
  int64_t Start(size_t sequence) const {
    return is_prompt ? 0 : last_tokens[sequence] + int64_t{1} - static_cast<int64_t>(tokens);
  }
};

void AttendOverCache(const LanguageKernels& kernels, const CachedAttention& attention,
                     const ParallelFor& parallel_for);

}  // namespace fusewright
