#include "kernels/schedule.h"

#include <unistd.h>

#include <atomic>

namespace fusewright {
namespace {

// The runtime does not say how many threads it has. This many tasks balance the usual counts,
constexpr size_t kWantedTasks = 32;
// but a task of fewer multiplies than this, some 5 microseconds, is not worth handing over.
constexpr size_t kMinTaskWork = 1 << 19;

}  // namespace

std::vector<Band> CutIntoBands(size_t channels, size_t groups, size_t panels_at_once) {
  const size_t group_width = channels / groups, whole = group_width / kPanelWidth * kPanelWidth;
  std::vector<Band> bands;
  const auto add = [&](size_t group, Range within, bool overlaps) {
    const Span span{group, {group * group_width + within.first, within.count}};
    const bool is_full =
        !bands.empty() && span.channels.first >= bands.back()[0].channels.first + sizeof(CacheLine);
    if (bands.empty() || (is_full && !overlaps)) bands.emplace_back();
    bands.back().push_back(span);
  };
  for (size_t group = 0; group < groups; ++group) {
    for (size_t first = 0, panels; first < whole; first += panels * kPanelWidth) {
      panels = PanelsToTake((whole - first) / kPanelWidth, panels_at_once);
      add(group, {first, panels * kPanelWidth}, false);
    }
    if (whole < group_width) add(group, PanelOf(whole / kPanelWidth, group_width), whole > 0);
  }
  return bands;
}

size_t CacheBytes() {
  constexpr long kUsual = 1 << 20;
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const long reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (reported > 0) return std::clamp(reported, kUsual / 4, kUsual * 2);
#endif
  return kUsual;
}

size_t TaskCount(size_t multiplies) {
  return std::clamp<size_t>(multiplies / kMinTaskWork, 1, kWantedTasks);
}

uint64_t BlockTag::NewRun() {
  static std::atomic<uint64_t> started{0};
  return ++started;
}

}  // namespace fusewright
