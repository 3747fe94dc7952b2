#include "kernels/language/block_matrix.h"

#include <algorithm>
#include <cstring>

namespace fusewright {
namespace {

uint32_t WordAt(const void* from) {
  uint32_t word;
  std::memcpy(&word, from, sizeof word);
  return word;
}

void AddBits(uint32_t bits, uint8_t* to) {
  bits |= WordAt(to);
  std::memcpy(to, &bits, sizeof bits);
}

// Of eight levels in their stored order, the first four go to the low halves of the bytes.
uint32_t AsTwoQuads(uint32_t stored) {
  const auto spread = [](uint32_t four) {
    four = (four | four << 8) & 0x00ff00ff;
    return (four | four << 4) & 0x0f0f0f0f;
  };
  return spread(stored & 0xffff) | spread(stored >> 16) << 4;
}

BlockFormat FormatOf(const LanguageKernels& kernels, const BlockWeights& weights) {
  const bool is_short =
      std::all_of(weights.scales, weights.scales + weights.channels * weights.blocks,
                  [](float scale) { return (WordAt(&scale) & 0xffff) == 0; });
  const bool has_offsets = weights.zero_points != nullptr;
  const int32_t middle = weights.bits == 4 ? 8 : kernels.has_signed_bytes ? 0 : 128;
  const size_t lines = DivideUp(weights.blocks, is_short ? 2 : 1) +
                       weights.blocks * (has_offsets + weights.block * weights.bits / 32);
  return {weights.bits, weights.block, weights.blocks,    is_short,
          has_offsets,  middle,        lines * kLineBytes};
}

// `line` is the channel's word in the first line of its panel.
void PackChannel(const BlockWeights& weights, const BlockFormat& format, size_t channel,
                 uint8_t* line) {
  const size_t bytes = weights.block * weights.bits / 8;
  const uint32_t flip = format.middle == 0 ? 0x80808080 : 0;
  uint8_t* scales = nullptr;
  for (size_t block = 0, at = channel * weights.blocks; block < weights.blocks; ++block, ++at) {
    const bool is_second = format.has_short_scales && block % 2;
    if (!is_second) scales = line, line += kLineBytes;
    AddBits(WordAt(weights.scales + at) >> (is_second ? 16 : 0), scales);
    if (format.has_offsets) {
      const int steps = (1 << (weights.bits - 1)) - weights.zero_points[at];
      const float offset = static_cast<float>(steps) * weights.scales[at];
      AddBits(WordAt(&offset), line);
      line += kLineBytes;
    }
    for (size_t i = 0; i < bytes; i += kQuad, line += kLineBytes) {
      const uint32_t stored = WordAt(weights.levels + at * bytes + i);
      AddBits(weights.bits == 8 ? stored ^ flip : AsTwoQuads(stored), line);
    }
  }
}

}  // namespace

BlockMatrix::BlockMatrix(const LanguageKernels& kernels, const BlockWeights& weights)
    : channels_(weights.channels), format_(FormatOf(kernels, weights)) {
  Buffer lines;
  auto* data = static_cast<uint8_t*>(Extend(lines, panels() * format_.panel_bytes));
  for (size_t channel = 0; channel < channels_; ++channel) {
    uint8_t* panel = data + channel / kPanelWidth * format_.panel_bytes;
    PackChannel(weights, format_, channel, panel + channel % kPanelWidth * kQuad);
  }
  packed_ = Packed(lines);
}

}  // namespace fusewright
