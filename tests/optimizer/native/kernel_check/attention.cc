#include "kernels/attention.h"

#include <algorithm>
#include <cmath>

#include "kernels/attention_head.h"
#include "sweeps.h"

namespace fusewright::check {
namespace {

// Lays out heads before tokens, or tokens before heads, or one head for all.
GuardedBytes DrawHeads(const Attention& attention, size_t tokens, size_t width, Heads& heads) {
  const size_t image = attention.heads * tokens * width;
  heads = OneOf<Heads>({{nullptr, image, tokens * width, width},
                        {nullptr, image, width, attention.heads * width},
                        {nullptr, 0, 0, width}});
  GuardedBytes data =
      UniformFloats(heads.batch_stride ? attention.batch * image : tokens * width, -1, 1);
  heads.data = data.As<float>();
  return data;
}

// Hides some keys from each query, but never all.
GuardedBytes DrawMask(Attention& attention) {
  const size_t width = attention.key_count;
  const bool is_shared = OneIn(2);
  GuardedBytes data =
      DrawHeads(attention, is_shared ? 1 : attention.query_count, width, attention.mask);
  if (is_shared) attention.mask.token_stride = 0;
  const size_t seen = Between(0, width - 1);
  for (size_t i = 0; i < data.size() / sizeof(float); ++i) {
    if (i % width != seen && OneIn(3)) data.As<float>()[i] = OneOf({-INFINITY, -3.4e38f, -1e4f});
  }
  // As padding does, this may hide the last keys from all.
  const size_t used = OneIn(2) ? Between(seen + 1, width) : width;
  for (size_t i = 0; i < data.size() / sizeof(float); ++i) {
    if (i % width >= used) data.As<float>()[i] = OneOf({-INFINITY, -3.4e38f});
  }
  if (OneIn(3)) attention.mask = {};
  return data;
}

void AppendNaiveRow(const Attention& attention, size_t batch, size_t query, size_t head,
                    std::vector<double>& output) {
  const auto row = [&](const Heads& heads, size_t token) {
    return heads.data + batch * heads.batch_stride + head * heads.head_stride +
           token * heads.token_stride;
  };
  std::vector<double> scores(attention.key_count);
  for (size_t key = 0; key < scores.size(); ++key) {
    const float *asking = row(attention.queries, query), *asked = row(attention.keys, key);
    double sum = 0;
    for (size_t i = 0; i < attention.key_width; ++i) sum += double{asking[i]} * asked[i];
    scores[key] =
        sum * attention.scale + (attention.mask.data ? row(attention.mask, query)[key] : 0);
  }
  const double high = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - high);
  for (size_t i = 0; i < attention.value_width; ++i) {
    double sum = 0;
    for (size_t key = 0; key < scores.size(); ++key) {
      sum += scores[key] * row(attention.values, key)[i];
    }
    output.push_back(sum / total);
  }
}

void Check(const Sets& sets, size_t queries, size_t keys, size_t key_width, size_t value_width,
           size_t heads = OneOf({1, 2, 3})) {
  const size_t batch = Between(1, 2);
  // The largest takes scores far beyond the range of exp.
  const float scale = OneOf({0.125f, 1.0f, 40.0f});
  BeginCase("Attend of batch %zu, %zu heads, %zu queries, %zu keys, widths %zu and %zu, scale %g",
            batch, heads, queries, keys, key_width, value_width, scale);
  Attention attention{{},      {},   {},        {},          batch, heads,
                      queries, keys, key_width, value_width, scale, {}};
  const GuardedBytes inputs[] = {DrawHeads(attention, queries, key_width, attention.queries),
                                 DrawHeads(attention, keys, key_width, attention.keys),
                                 DrawHeads(attention, keys, value_width, attention.values),
                                 DrawMask(attention)};
  std::vector<double> expected;
  for (size_t i = 0; i < batch * queries * heads; ++i) {
    AppendNaiveRow(attention, i / heads / queries, i / heads % queries, i % heads, expected);
  }
  for (const bool may_round : {false, true}) {
    attention.may_round = may_round;
    const double tolerance = 1e-5 + 2e-6 * scale + (may_round ? 1e-3 + 8e-4 * scale : 0);
    ForEachSet(
        sets, expected.size() * sizeof(float), Agreement::kWithinTolerance,
        [&](const InstructionSet& set, void* output) {
          attention.output = static_cast<float*>(output);
          Attend(set, attention, InAnyOrder);
        },
        [&](const GuardedBytes& output) {
          for (size_t i = 0; i < expected.size(); ++i) {
            ExpectNear(output.As<float>()[i], expected[i], tolerance, i);
          }
        });
  }
}

// Every element at its peak, and all keys alike, gives the largest sums that int16 can.
void CheckPeaks(const Sets& sets, size_t keys, size_t width, float query, bool fits) {
  BeginCase("AttendInPairs of %zu equal keys of width %zu, with queries of %g", keys, width, query);
  const GuardedBytes queries = Guarded<float>(width, [=] { return query; });
  const GuardedBytes others = Guarded<float>(keys * width, [] { return -1.0f; });
  const FloatRows rows{others.As<float>(), width, keys, width};
  for (const InstructionSet* set : sets) {
    const GuardedBytes output(width * sizeof(float));
    const Head head{{queries.As<float>(), width, 1, width},
                    rows,
                    rows,
                    {nullptr, 0, 1, keys},
                    0.125f,
                    output.As<float>(),
                    width};
    Expect(AttendInPairs(*set, head) == fits, "int16 is taken where it should not be, or left");
    for (size_t i = 0; fits && i < width; ++i) ExpectNear(output.As<float>()[i], -1, 1e-2, i);
  }
}

// The first key takes nearly all, and has no value. Each of the others would round to nothing.
void CheckTail(const Sets& sets, size_t count, float lead) {
  BeginCase("AttendInPairs of %zu keys, one of which leads by %g", count, lead);
  const float query = 1;
  size_t next = 0;
  const GuardedBytes keys = Guarded<float>(count, [&] { return next++ == 0 ? lead : 0; });
  const GuardedBytes values = Guarded<float>(count, [&] { return next++ == count ? 0.0f : 1.0f; });
  const double tail = (count - 1) / (count - 1 + std::exp(lead));
  for (const InstructionSet* set : sets) {
    float output;
    const Head head{{&query, 1, 1, 1},
                    {keys.As<float>(), 1, count, 1},
                    {values.As<float>(), 1, count, 1},
                    {nullptr, 0, 1, count},
                    1,
                    &output,
                    1};
    Expect(AttendInPairs(*set, head), "int16 is left");
    ExpectNear(output, tail, 1.1e-3 + 1e-2 * tail, 0);
  }
}

}  // namespace

void SweepAttention(const Sets& sets) {
  for (const size_t count : kChannelCounts) {
    for (const size_t other : {1, 16, 19}) {
      Check(sets, 3, count, other, 5);
      Check(sets, 7, other, count, 16);
      Check(sets, 2, other, 8, count);
    }
  }
  for (size_t queries = 0; queries <= 61; ++queries)
    Check(sets, queries, 17, 4, queries % 2 * 9 + 8);
  for (int i = 0; i < 3; ++i) Check(sets, 100, 130, 4, 17, 6);
  for (const size_t keys : {1, 16, 17, 197, 1500, 8192}) {
    for (const size_t width : {1, 2, 64, 80}) CheckPeaks(sets, keys, width, 1, true);
  }
  for (const size_t keys : {70, 513, 1500, 8000}) {
    for (const float lead : {9, 11, 12, 14}) CheckTail(sets, keys, lead);
  }
  CheckPeaks(sets, 3, 64, 0, true);
  CheckPeaks(sets, 8193, 4, 1, false);
  for (const float query : {1e4f, INFINITY, NAN}) CheckPeaks(sets, 3, 64, query, false);
}

}  // namespace fusewright::check
