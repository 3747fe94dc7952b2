// Packs weights into runs and singles that cannot overflow: see avx2_panel.h.
#include <algorithm>
#include <vector>

#include "kernels/avx2_panel.h"
#include "kernels/packing.h"

namespace fusewright {
namespace {

constexpr size_t kLanes = kPanelWidth * 2;
// Inputs reach 255, and 255 * 128 is the last multiple that fits in 16 bits.
constexpr int kMaxLoad = 128;

// For each 16-bit lane, its positive weights' total, and then its negative weights' magnitude.
struct Load {
  int16_t totals[2 * kLanes] = {};

  Load() = default;
  explicit Load(const QuadWeights& quad) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const int16_t first = quad.weights[2 * lane], second = quad.weights[2 * lane + 1];
      totals[lane] = std::max<int16_t>(first, 0) + std::max<int16_t>(second, 0);
      totals[kLanes + lane] = totals[lane] - first - second;
    }
  }

  void Add(const Load& other, int16_t sign) {
    for (size_t i = 0; i < 2 * kLanes; ++i) totals[i] += sign * other.totals[i];
  }

  bool Overflows() const {
    int16_t heaviest = 0;
    for (const int16_t total : totals) heaviest = total > heaviest ? total : heaviest;
    return heaviest > kMaxLoad;
  }
};

struct Plan {
  size_t run_length;
  size_t runs;
  std::vector<uint32_t> singles;  // Indices of quads.

  // In vector multiplies, which are what limits the kernel.
  size_t Cost() const { return runs * (run_length + 1) + 2 * singles.size(); }
};

// Takes quads out of one run, the heaviest in the worst lane first, until the rest are safe.
void EvictFromRun(const std::vector<Load>& loads, size_t first, Plan& plan) {
  Load total;
  for (size_t i = 0; i < plan.run_length; ++i) total.Add(loads[first + i], 1);
  uint32_t evicted = 0;
  while (total.Overflows()) {
    const size_t lane = std::max_element(total.totals, std::end(total.totals)) - total.totals;
    const auto load_of = [&](size_t i) {
      return evicted >> i & 1 ? -1 : loads[first + i].totals[lane];
    };
    size_t heaviest = 0;
    for (size_t i = 1; i < plan.run_length; ++i) {
      if (load_of(i) > load_of(heaviest)) heaviest = i;
    }
    evicted |= 1u << heaviest;
    total.Add(loads[first + heaviest], -1);
    plan.singles.push_back(first + heaviest);
  }
}

Plan PlanRuns(const std::vector<Load>& loads, size_t run_length, size_t runs) {
  Plan plan{run_length, runs, {}};
  for (size_t run = 0; run < runs; ++run) EvictFromRun(loads, run * run_length, plan);
  for (size_t quad = runs * run_length; quad < loads.size(); ++quad) plan.singles.push_back(quad);
  return plan;
}

Plan CheapestPlan(const std::vector<Load>& loads) {
  Plan best = PlanRuns(loads, 2, 0);
  for (const size_t run_length : {2, 4, 8}) {
    Plan plan = PlanRuns(loads, run_length, loads.size() / run_length);
    if (plan.Cost() >= best.Cost()) break;
    best = std::move(plan);
  }
  return best;
}

// Returns half of each weight and leaves the rest. Both are within +-64, and so safe.
QuadWeights SplitOffHalf(QuadWeights& quad) {
  QuadWeights half;
  for (size_t i = 0; i < sizeof quad.weights; ++i) {
    half.weights[i] = quad.weights[i] / 2;
    quad.weights[i] -= half.weights[i];
  }
  return half;
}

template <typename T>
void Append(Buffer& packed, const T* items, size_t count) {
  std::copy_n(items, count, static_cast<T*>(Extend(packed, count * sizeof(T))));
}

}  // namespace

void PackAvx2(const int8_t* weights, size_t depth, Buffer& packed) {
  std::vector<QuadWeights> quads(depth / kQuad);
  Interleave<kQuad>(weights, depth, quads.data());
  const std::vector<Load> loads(quads.begin(), quads.end());
  const Plan plan = CheapestPlan(loads);

  std::vector<QuadWeights> singles;
  std::vector<uint32_t> offsets;
  for (const uint32_t quad : plan.singles) {
    if (loads[quad].Overflows()) singles.push_back(SplitOffHalf(quads[quad]));
    singles.push_back(quads[quad]);
    offsets.resize(singles.size(), quad * kQuad);
    quads[quad] = {};
  }

  const Avx2Panel header{static_cast<uint32_t>(plan.run_length), static_cast<uint32_t>(plan.runs),
                         static_cast<uint32_t>(singles.size())};
  Append(packed, &header, 1);
  Append(packed, quads.data(), plan.runs * plan.run_length);
  Append(packed, singles.data(), singles.size());
  Append(packed, offsets.data(), offsets.size());
}

}  // namespace fusewright
