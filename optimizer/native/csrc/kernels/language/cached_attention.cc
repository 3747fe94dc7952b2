#include "kernels/language/cached_attention.h"

#include <algorithm>

#include "kernels/buffer.h"
#include "kernels/scratch.h"

namespace fusewright {
namespace {

// One shared head of one sequence. Its queries are numbered token by token.
class SharedHead {
 public:
  SharedHead(const LanguageKernels& kernels, const CachedAttention& all, size_t index)
      : kernels_(kernels),
        all_(all),
        index_(index),
        sequence_(index / all.shared_heads),
        head_(index % all.shared_heads),
        start_(all.Start(sequence_)) {}

  void Append() const {
    const size_t width = all_.width;
    for (const Cache& cache : {all_.keys, all_.values}) {
      if (cache.past == cache.present) continue;
      std::copy_n(cache.past + index_ * all_.past_slots * width, start_ * width, Slot(cache, 0));
      std::fill(Slot(cache, start_ + all_.tokens), Slot(cache, all_.slots), 0.0f);
    }
    for (size_t token = 0; token < all_.tokens; ++token) {
      const float* key = Input(token, all_.heads + head_);
      kernels_.rotate(key, width, RotationOf(token), 1, Slot(all_.keys, start_ + token));
      std::copy_n(key + all_.shared_heads * width, width, Slot(all_.values, start_ + token));
    }
  }

  void Attend(size_t first_query) const {
    const size_t width = all_.width, group = all_.heads / all_.shared_heads;
    const size_t most = kernels_.queries_at_once, length = all_.last_tokens[sequence_] + size_t{1};
    Scratch scratch;
    QueryTile tile{Slot(all_.keys, 0),
                   Slot(all_.values, 0),
                   width,
                   std::min(most, all_.tokens * group - first_query),
                   {},
                   {},
                   scratch.Take<float>(most * width),
                   scratch.Take<float>(most * (2 * width + kKeysAtOnce))};
    const auto for_each_query = [&](auto visit) {
      for (size_t i = 0, token = first_query / group, at = first_query % group; i < tile.count;
           ++i) {
        visit(i, token, head_ * group + at);
        if (++at == group) at = 0, ++token;
      }
    };
    for_each_query([&](size_t i, size_t token, size_t head) {
      const size_t end = std::min(start_ + token + 1, length);
      tile.first[i] = static_cast<int32_t>(end - std::min(end, all_.window));
      tile.end[i] = static_cast<int32_t>(end);
      kernels_.rotate(Input(token, head), width, RotationOf(token), all_.scale,
                      tile.rows + i * width);
    });
    kernels_.attend(tile);
    for_each_query([&](size_t i, size_t token, size_t head) {
      const size_t at = (sequence_ * all_.tokens + token) * all_.heads + head;
      std::copy_n(tile.rows + i * width, width, all_.output + at * width);
    });
  }

 private:
  const float* Input(size_t token, size_t head) const {
    const size_t heads = all_.heads + 2 * all_.shared_heads;
    return all_.input + ((sequence_ * all_.tokens + token) * heads + head) * all_.width;
  }

  float* Slot(const Cache& cache, size_t position) const {
    return cache.present + (index_ * all_.slots + position) * all_.width;
  }

  Rotation RotationOf(size_t token) const {
    Rotation rotation = all_.rotation;
    rotation.cosines += (start_ + token) * rotation.pairs;
    rotation.sines += (start_ + token) * rotation.pairs;
    return rotation;
  }

  const LanguageKernels& kernels_;
  const CachedAttention& all_;
  size_t index_, sequence_, head_, start_;
};

}  // namespace

void AttendOverCache(const LanguageKernels& kernels, const CachedAttention& attention,
                     const ParallelFor& parallel_for) {
  const size_t heads = attention.batch * attention.shared_heads;
  const size_t queries = attention.tokens * (attention.heads / attention.shared_heads);
  const size_t tiles = DivideUp(queries, kernels.queries_at_once);
  // A decoder's step has one tile for each head, and so wakes the threads only once.
  const auto append = [&](size_t index) {
    const SharedHead head(kernels, attention, index);
    head.Append();
    if (tiles == 1) head.Attend(0);
  };
  parallel_for(heads, std::cref(append));
  // Head by head, so that a thread's share has early tiles, which are cheap, and late ones.
  const auto attend = [&](size_t task) {
    SharedHead(kernels, attention, task / tiles).Attend(task % tiles * kernels.queries_at_once);
  };
  if (tiles > 1) parallel_for(heads * tiles, std::cref(attend));
}

}  // namespace fusewright
