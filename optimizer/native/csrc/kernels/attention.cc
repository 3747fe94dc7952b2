#include "kernels/attention.h"

#include "kernels/attention_head.h"

namespace fusewright {
namespace {

// Against a key whose mask is over kSeen, one whose mask is under kHidden weighs exactly 0.
constexpr float kSeen = -1e4f, kHidden = -1e9f;

// Keys at the end that no query sees, as padding is, need no work.
size_t KeysInUse(const float* mask, size_t stride, size_t queries, size_t keys) {
  size_t used = 0;
  for (size_t query = 0; query < (stride == 0 ? 1 : queries) && used < keys; ++query) {
    const float* row = mask + query * stride;
    int shows_more = 0;
    for (size_t key = used; key < keys; ++key) shows_more |= !(row[key] < kHidden);
    if (shows_more) {
      for (used = keys; row[used - 1] < kHidden;) --used;
    }
    if (std::none_of(row, row + used, [](float value) { return value > kSeen; })) return keys;
  }
  return used;
}

}  // namespace

void Attend(const InstructionSet& set, const Attention& attention,
            const ParallelFor& parallel_for) {
  const size_t heads = attention.heads, queries = attention.query_count;
  const size_t row_width = heads * attention.value_width;
  const Heads& mask = attention.mask;
  if (queries == 0) return;

  const auto attend = [&](Range share) {
    const float* last_mask = nullptr;
    size_t keys = attention.key_count;
    for (size_t i = share.first; i < share.end(); ++i) {
      const size_t batch = i / heads, index = i % heads;
      const auto rows = [&](const Heads& all, size_t count, size_t width) {
        return FloatRows{all.Of(batch, index), all.token_stride, count, width};
      };
      if (mask.data && mask.Of(batch, index) != last_mask) {
        last_mask = mask.Of(batch, index);
        keys = KeysInUse(last_mask, mask.token_stride, queries, attention.key_count);
      }
      const Head head{
          rows(attention.queries, queries, attention.key_width),
          rows(attention.keys, keys, attention.key_width),
          rows(attention.values, keys, attention.value_width),
          {last_mask, mask.token_stride, queries, keys},
          attention.scale,
          attention.output + batch * queries * row_width + index * attention.value_width,
          row_width};
      if (!attention.may_round || !AttendInPairs(set, head)) AttendInFloats(set.vectors, head);
    }
  };
  const size_t cost = attention.key_width + attention.value_width + kElementCost;
  ForEachShare(attention.batch * heads,
               attention.batch * heads * queries * attention.key_count * 4 * cost, parallel_for,
               attend);
}

}  // namespace fusewright
