#include "kernels/byte_depthwise.h"

#include "kernels/depthwise.h"
#include "kernels/scratch.h"

namespace fusewright {
namespace {

// A strip's stacks stay in L1 while every span passes over them.
constexpr size_t kStripBytes = 20 << 10;
// A multiple of the tile heights.
constexpr size_t kPixelUnit = 12;

}  // namespace

// Some pixels of an output line, and the input columns under them.
struct ByteDepthwise::Strip {
  Range pixels;
  size_t stack_size;  // In quads.
};

bool ByteDepthwise::Suits(const InstructionSet& set, const Weights& weights) {
  return set.bytes && !weights.AreFloats() && Depthwise::Suits(weights);
}

ByteDepthwise::ByteDepthwise(const InstructionSet& set, const Weights& weights, size_t height)
    : kernels_(*set.bytes),
      stack_count_(DivideUp(height, kQuad)),
      width_(weights.depth / height),
      bands_(CutIntoBands(weights.channels, 1, set.vectors.panels_at_once)),
      initial_(weights.channels + kPanelWidth) {
  std::vector<int8_t> taps(weights.depth);
  Buffer packed;
  for (Band& band : bands_) {
    for (Span& span : band) {
      span.packed = packed.size();
      const size_t tap_bytes = RoundUp(span.channels.count, kPanelWidth) * kQuad;
      auto* quads = static_cast<int8_t*>(Extend(packed, stack_count_ * width_ * tap_bytes));
      for (size_t column = 0; column < span.channels.count; ++column) {
        weights.read(span.channels.first + column, taps.data());
        int32_t total = 0;
        for (size_t tap = 0; tap < weights.depth; total += taps[tap++]) {
          const size_t y = tap / width_, x = tap % width_;
          quads[(y / kQuad * width_ + x) * tap_bytes + column * kQuad + y % kQuad] = taps[tap];
        }
        initial_[span.channels.first + column] = -weights.input_zero_point * total;
      }
    }
  }
  packed_ = Packed(packed);
}

void ByteDepthwise::Run(const Patches& patches, const Epilogue& epilogue,
                        const Destination& destination, const ParallelFor& parallel_for) const {
  const Axis x = patches.x;
  const size_t channels = destination.channels, lines = patches.batch * patches.y.output;
  const size_t fitting = kStripBytes / (stack_count_ * x.stride * channels * kQuad);
  const Blocks strips(x.output, std::max(fitting, 2 * kPixelUnit), kPixelUnit);
  if (strips.Count() == 0) return;
  // A narrow panel reads past its last pixel.
  const size_t stack_size =
      RoundUp(((strips.Largest() - 1) * x.stride + x.Reach()) * channels, kPanelWidth) +
      kPanelWidth;
  const size_t work = destination.rows * channels * (patches.Depth() + 2 * kElementCost);

  ForEachShare(lines * strips.Count(), work, parallel_for, [&](Range share) {
    Scratch scratch;
    auto* stacks = scratch.Take<uint32_t>(stack_count_ * stack_size);
    auto* offsets = scratch.Take<size_t>(stack_count_ * width_);
    for (size_t tap = 0; tap < stack_count_ * width_; ++tap) {
      offsets[tap] = tap / width_ * stack_size + tap % width_ * x.dilation * channels;
    }
    for (size_t i = share.first; i < share.end(); ++i) {
      const size_t line = i / strips.Count();
      const Strip strip{strips[i % strips.Count()], stack_size};
      Stack(patches, line, strip, stacks);
      const Range rows{line * x.output + strip.pixels.first, strip.pixels.count};
      for (const Band& band : bands_) {
        for (const Span& span : band) {
          const Taps taps{offsets, stack_count_ * width_, x.stride * channels};
          WithTarget(destination, epilogue.type, rows, span.channels, [&](const Target& target) {
            kernels_.convolve_stacks(stacks + target.channel, taps, &packed_[span.packed],
                                     &initial_[target.channel], epilogue, target);
          });
        }
      }
    }
  });
}

// `line` counts through the whole batch.
void ByteDepthwise::Stack(const Patches& patches, size_t line, const Strip& strip,
                          uint32_t* stacks) const {
  const Axis y = patches.y, x = patches.x;
  const size_t channels = patches.pixel_bytes;
  const int64_t start = x.Start(strip.pixels.first);
  const int64_t end = x.Start(strip.pixels.end() - 1) + x.Reach();
  const int64_t first = std::clamp<int64_t>(0, start, end), last = std::clamp(x.input, first, end);
  const uint32_t padding = patches.padding * 0x01010101u;
  const size_t image = line / y.output;
  int64_t source = y.Start(line % y.output);
  for (size_t stack = 0; stack < stack_count_; ++stack, stacks += strip.stack_size) {
    Stacking lines{{}, 0, padding, padding};
    for (size_t i = 0; i < std::min<size_t>(kQuad, y.kernel - stack * kQuad);
         ++i, source += y.dilation) {
      if (!y.Contains(source) || first == last) continue;
      const size_t pixel = (image * y.input + source) * x.input + first;
      lines.lines[lines.count++] = {patches.images + pixel * channels, static_cast<int>(8 * i)};
      lines.rest &= ~(0xffu << 8 * i);
    }
    kernels_.stack_lines(lines, (first - start) * channels, (last - first) * channels,
                         (end - last) * channels, stacks);
  }
}

}  // namespace fusewright
