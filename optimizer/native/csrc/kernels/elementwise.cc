#include "kernels/elementwise.h"

namespace fusewright {

void RunEpilogue(const VectorKernels& kernels, const void* values, Element type,
                 const Epilogue& epilogue, const Destination& destination,
                 const ParallelFor& parallel_for) {
  // Few rows, so that the panels walk along them while they are in L1.
  constexpr size_t kBlockRows = 24;
  const size_t width = destination.channels, size = SizeOf(type);
  const Blocks blocks(destination.rows, kBlockRows);
  ForEachRow(blocks.Count(), kBlockRows * width, parallel_for, [&](size_t block) {
    const Range rows = blocks[block];
    for (Range channels{0, 0}; channels.end() < width;) {
      const size_t first = channels.end();
      const size_t panels = PanelsToTake((width - first) / kPanelWidth, kernels.panels_at_once);
      channels =
          panels > 0 ? Range{first, panels * kPanelWidth} : PanelOf(first / kPanelWidth, width);
      const uint8_t* from =
          static_cast<const uint8_t*>(values) + (rows.first * width + channels.first) * size;
      WithTarget(destination, epilogue.type, rows, channels, [&](const Target& target) {
        if (width >= kPanelWidth) return kernels.finish(from, type, width, epilogue, target);
        float wide[2 * kBlockRows * kPanelWidth] = {};
        CopyRows(wide, kPanelWidth * size, from, width * size, rows.count, width * size);
        kernels.finish(wide, type, kPanelWidth, epilogue, target);
      });
    }
  });
}

}  // namespace fusewright
