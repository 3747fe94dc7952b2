#include "kernels/language/cached_attention.h"

#include <algorithm>
#include <cmath>

#include "sweeps.h"

namespace fusewright::check {
namespace {

using Doubles = std::vector<double>;

// One head of one new token, turned unless it holds values.
Doubles NewHead(const CachedAttention& all, size_t sequence, size_t token, size_t head) {
  const size_t heads = all.heads + 2 * all.shared_heads, pairs = all.rotation.pairs;
  const float* given = all.input + ((sequence * all.tokens + token) * heads + head) * all.width;
  Doubles turned(given, given + all.width);
  for (size_t i = 0; head < all.heads + all.shared_heads && i < pairs; ++i) {
    const size_t x = all.rotation.is_interleaved ? 2 * i : i;
    const size_t y = all.rotation.is_interleaved ? x + 1 : x + pairs;
    const size_t angle = (all.Start(sequence) + token) * pairs + i;
    const double cosine = all.rotation.cosines[angle], sine = all.rotation.sines[angle];
    turned[x] = given[x] * cosine - given[y] * sine;
    turned[y] = given[y] * cosine + given[x] * sine;
  }
  return turned;
}

Doubles NaivePresent(const CachedAttention& all, const float* past, size_t first_head,
                     double unused) {
  Doubles present;
  for (size_t i = 0; i < all.batch * all.shared_heads; ++i) {
    const size_t sequence = i / all.shared_heads;
    const float* kept = past + i * all.past_slots * all.width;
    present.insert(present.end(), kept, kept + all.Start(sequence) * all.width);
    for (size_t token = 0; token < all.tokens; ++token) {
      const Doubles head = NewHead(all, sequence, token, first_head + i % all.shared_heads);
      present.insert(present.end(), head.begin(), head.end());
    }
    present.resize((i + 1) * all.slots * all.width, unused);
  }
  return present;
}

void AppendNaiveHead(const CachedAttention& all, const Doubles& keys, const Doubles& values,
                     size_t sequence, size_t token, size_t head, Doubles& output) {
  const Doubles query = NewHead(all, sequence, token, head);
  const size_t shared = sequence * all.shared_heads + head / (all.heads / all.shared_heads);
  const size_t end = std::min<size_t>(all.Start(sequence) + token, all.last_tokens[sequence]) + 1;
  const size_t count = std::min(end, all.window);
  const size_t first = (shared * all.slots + end - count) * all.width;
  Doubles scores(count), mixed(all.width);
  for (size_t i = 0; i < count * all.width; ++i) {
    scores[i / all.width] += query[i % all.width] * keys[first + i] * all.scale;
  }
  const double high = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - high);
  for (size_t i = 0; i < count * all.width; ++i) {
    mixed[i % all.width] += scores[i / all.width] / total * values[first + i];
  }
  output.insert(output.end(), mixed.begin(), mixed.end());
}

void Check(const Sets& sets, size_t tokens, size_t past, size_t width, size_t group) {
  CachedAttention all{};
  const bool is_in_place = OneIn(2);
  all.batch = Between(1, 2);
  all.tokens = tokens;
  all.shared_heads = Between(1, 2);
  all.heads = all.shared_heads * group;
  all.width = width;
  all.slots = past + tokens + (is_in_place ? OneOf({0, 3}) : 0);
  all.past_slots = is_in_place ? all.slots : past;
  all.is_prompt = past == 0;
  all.window = OneOf<size_t>({INT32_MAX, INT32_MAX, 1, 5, kKeysAtOnce + 1});
  all.scale =
      OneOf({0.125f, 1.0f, 40.0f});  // The largest takes scores far beyond the range of exp.
  const size_t pairs = OneOf({size_t{0}, width / 4, width / 2, width / 2});
  BeginCase(
      "AttendOverCache of batch %zu, %zu tokens after %zu, %zu x %zu heads of %zu, window %zu, "
      "%zu pairs, in place %d",
      all.batch, tokens, past, all.shared_heads, group, width, all.window, pairs, is_in_place);

  // A second sequence is shorter: a padded prompt, or a shorter past.
  const int32_t longest = past + tokens - 1;
  const int32_t last_tokens[] = {longest, Between(all.is_prompt ? 0 : tokens - 1, longest)};
  const size_t heads = all.batch * all.shared_heads, cache_size = heads * all.slots * width;
  const GuardedBytes input =
      UniformFloats(all.batch * tokens * (all.heads + 2 * all.shared_heads) * width, -1, 1);
  const GuardedBytes cosines = UniformFloats((past + tokens) * pairs, -1, 1);
  const GuardedBytes sines = UniformFloats((past + tokens) * pairs, -1, 1);
  all.input = input.As<float>();
  all.last_tokens = last_tokens;
  all.rotation = {cosines.As<float>(), sines.As<float>(), pairs, OneIn(2)};
  // What lies beyond a sequence's past must never reach a result.
  const auto draw_past = [&] {
    GuardedBytes data = UniformFloats(heads * all.past_slots * width, -1, 1);
    for (size_t i = 0; i < heads; ++i) {
      float* head = data.As<float>() + i * all.past_slots * width;
      std::fill(head + all.Start(i / all.shared_heads) * width, head + all.past_slots * width, NAN);
    }
    return data;
  };
  const GuardedBytes pasts[] = {draw_past(), draw_past()};

  const double unused = is_in_place ? NAN : 0;
  const Doubles presents[] = {
      NaivePresent(all, pasts[0].As<float>(), all.heads, unused),
      NaivePresent(all, pasts[1].As<float>(), all.heads + all.shared_heads, unused)};
  Doubles expected;
  for (size_t i = 0; i < all.batch * tokens * all.heads; ++i) {
    AppendNaiveHead(all, presents[0], presents[1], i / all.heads / tokens, i / all.heads % tokens,
                    i % all.heads, expected);
  }
  ForEachSet(
      sets, expected.size() * sizeof(float), Agreement::kWithinTolerance,
      [&](const InstructionSet& set, void* output) {
        const GuardedBytes written[] = {GuardedBytes(cache_size * sizeof(float)),
                                        GuardedBytes(cache_size * sizeof(float))};
        for (const int i : {0, 1}) {
          float* present = written[i].As<float>();
          if (is_in_place) std::copy_n(pasts[i].As<float>(), cache_size, present);
          (i ? all.values : all.keys) = {is_in_place ? present : pasts[i].As<float>(), present};
        }
        all.output = static_cast<float*>(output);
        AttendOverCache(set.language, all, InAnyOrder);
        for (size_t i = 0; i < 2 * cache_size; ++i) {
          const double got = written[i % 2].As<float>()[i / 2], want = presents[i % 2][i / 2];
          if (!std::isnan(got) || !std::isnan(want)) ExpectNear(got, want, 1e-6, i);
        }
      },
      [&](const GuardedBytes& output) {
        for (size_t i = 0; i < expected.size(); ++i) {
          ExpectNear(output.As<float>()[i], expected[i], 1e-5 + 4e-6 * all.scale, i);
        }
      });
}

}  // namespace

void SweepCachedAttention(const Sets& sets) {
  for (const size_t count : kChannelCounts) {
    for (const size_t tokens : {1, 6}) {
      Check(sets, tokens, 9, count, OneOf({1, 2, 3}));
      Check(sets, tokens, count - 1, 16, OneOf({1, 2, 3}));
    }
  }
  for (size_t queries = 1; queries <= kMaxQueries + 2; ++queries) {
    Check(sets, queries, OneOf({0, 3}), 16, 1);
    if (queries <= 17) Check(sets, 1, 20, 16, queries);
  }
  for (const size_t past : {2 * kKeysAtOnce - 2, 2 * kKeysAtOnce - 1, 2 * kKeysAtOnce}) {
    for (const size_t tokens : {1, 2, 17}) Check(sets, tokens, past, 16, OneOf({1, 3}));
  }
  for (const size_t width : {96, 128, 240}) Check(sets, 1, 70, width, 2);
  for (int i = 0; i < 3; ++i) Check(sets, 2 * kKeysAtOnce + 3, 0, 8, 2);
}

}  // namespace fusewright::check
