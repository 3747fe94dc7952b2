// kernel_check [SET...]
// Checks `plain` and every other instruction set that can run here. The named ones must be among
// them.
#include <algorithm>
#include <cstdio>
#include <cstring>

#include "sweeps.h"

namespace fusewright::check {
namespace {

constexpr struct {
  const char* name;
  Sweep* run;
} kSweeps[] = {{"epilogues", SweepEpilogues},   {"products", SweepProducts},
               {"winograd", SweepWinograd},     {"depthwise", SweepDepthwise},
               {"quantizing", SweepQuantizing}, {"normalizing", SweepNormalizing},
               {"pooling", SweepPooling},       {"recurrence", SweepRecurrence},
               {"attention", SweepAttention},   {"blockwise", SweepBlockLayers},
               {"rms norm", SweepRmsNorm},      {"caches", SweepCachedAttention}};

int Main(int count, char** required) {
  Sets sets;
  for (const InstructionSet* set : CompiledInstructionSets()) {
    if (set->is_supported()) sets.insert(sets.begin(), set);
  }
  Expect(std::strcmp(sets[0]->name, "plain") == 0, "plain is not the last resort");
  for (int i = 0; i < count; ++i) {
    const auto is_it = [&](const auto* set) { return std::strcmp(set->name, required[i]) == 0; };
    if (std::any_of(sets.begin(), sets.end(), is_it)) continue;
    std::fprintf(stderr, "FAILED: %s was not compiled, or this CPU cannot run it.\n", required[i]);
    return 1;
  }

  ReportCrashes();
  for (const auto& sweep : kSweeps) {
    const size_t before = CasesBegun();
    sweep.run(sets);
    std::printf("%-12s %5zu cases\n", sweep.name, CasesBegun() - before);
    std::fflush(stdout);
  }
  std::printf("Passed on:");
  for (const InstructionSet* set : sets) std::printf(" %s", set->name);
  std::printf("\n");
  return 0;
}

}  // namespace
}  // namespace fusewright::check

int main(int argc, char** argv) { return fusewright::check::Main(argc - 1, argv + 1); }
