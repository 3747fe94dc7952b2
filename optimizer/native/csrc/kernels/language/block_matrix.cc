#include "kernels/language/block_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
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

// Of sixteen levels from 96 to 159, three words of 6 bits for each byte.
void PackSixes(const uint8_t* levels, uint8_t* line) {
  const auto quad = [&](size_t index) { return WordAt(levels + index * kQuad) - 0x60606060; };
  for (size_t i = 0; i < 3; ++i) {
    AddBits(quad(i) | (quad(3) << (6 - 2 * i) & 0xc0c0c0c0), line + i * kLineBytes);
  }
}

size_t BitsInUse(const BlockWeights& weights) {
  if (weights.bits == 4) return 4;
  uint8_t used = 0;
  for (size_t i = 0, count = weights.channels * weights.blocks * weights.block; i < count; ++i) {
    used |= static_cast<uint8_t>(weights.levels[i] - 96);
  }
  return used < 64 ? 6 : 8;
}

// Whether no input can overflow the 16-bit lanes of Levels::kBounded. `six_bits` in rounding.py
// aims at this.
bool IsBounded(const BlockWeights& weights) {
  constexpr int kMaxLoad = INT16_MAX / 127;
  if (weights.bits == 4 && weights.block / 2 * 8 <= kMaxLoad) return true;
  const size_t bytes = weights.block * weights.bits / 8;
  for (size_t block = 0; block < weights.channels * weights.blocks; ++block) {
    int loads[2] = {};
    for (const uint8_t *at = weights.levels + block * bytes, *end = at + bytes; at != end;) {
      for (int& load : loads) {
        load += weights.bits == 8 ? std::abs(at[0] - 128) + std::abs(at[1] - 128)
                                  : std::abs((at[0] & 15) - 8) + std::abs((at[0] >> 4) - 8);
        at += weights.bits / 4;
      }
    }
    if (std::max(loads[0], loads[1]) > kMaxLoad) return false;
  }
  return true;
}

// The power of two in which the channel's largest scale just fits an int16.
float UnitOf(const BlockWeights& weights, size_t channel) {
  float largest = kSmallestPeak;
  for (size_t block = 0; block < weights.blocks; ++block) {
    largest = std::max(largest, std::fabs(weights.scales[channel * weights.blocks + block]));
  }
  return std::ldexp(1.0f, std::ilogb(largest) - 14);
}

bool HasWholeUnits(const BlockWeights& weights) {
  for (size_t channel = 0; channel < weights.channels; ++channel) {
    const float unit = UnitOf(weights, channel),
                *scales = weights.scales + channel * weights.blocks;
    const auto is_whole = [=](float scale) {
      return std::fabs(scale / unit) <= INT16_MAX &&
             static_cast<int16_t>(scale / unit) * unit == scale;
    };
    if (!std::all_of(scales, scales + weights.blocks, is_whole)) return false;
  }
  return true;
}

Levels LevelsOf(const LanguageKernels& kernels, const BlockWeights& weights, size_t bits,
                bool is_short) {
  if (bits == 8) return Levels::kAny;
  if (!kernels.has_short_lanes || !IsBounded(weights)) return Levels::kSmall;
  return is_short && !weights.zero_points && HasWholeUnits(weights) ? Levels::kBoundedInUnits
                                                                    : Levels::kBounded;
}

BlockFormat WithPanelBytes(BlockFormat format) {
  const size_t lines = (format.levels == Levels::kBoundedInUnits) +
                       DivideUp(format.blocks, format.has_short_scales ? 2 : 1) +
                       format.blocks * (format.has_offsets + format.block * format.bits / 32);
  format.panel_bytes = lines * kLineBytes;
  return format;
}

BlockFormat FormatOf(const LanguageKernels& kernels, const BlockWeights& weights) {
  const bool is_short =
      std::all_of(weights.scales, weights.scales + weights.channels * weights.blocks,
                  [](float scale) { return (WordAt(&scale) & 0xffff) == 0; });
  const bool has_offsets = weights.zero_points != nullptr;
  const size_t bits = BitsInUse(weights);
  const Levels levels = LevelsOf(kernels, weights, bits, is_short);
  const int32_t middle = bits == 8 && kernels.has_signed_bytes ? 0 : 1 << (bits - 1);
  return WithPanelBytes(
      {bits, weights.block, weights.blocks, levels, is_short, has_offsets, middle, 0});
}

// `line` is the channel's word in the first line of its panel.
void PackChannel(const BlockWeights& weights, const BlockFormat& format, size_t channel,
                 uint8_t* line) {
  const size_t bytes = weights.block * weights.bits / 8;
  const uint32_t flip = format.middle == 0 ? 0x80808080 : 0;
  const bool has_units = format.levels == Levels::kBoundedInUnits;
  const float unit = has_units ? UnitOf(weights, channel) : 1;
  if (has_units) AddBits(WordAt(&unit), line), line += kLineBytes;
  uint8_t* scales = nullptr;
  for (size_t block = 0, at = channel * weights.blocks; block < weights.blocks; ++block, ++at) {
    const bool is_second = format.has_short_scales && block % 2;
    if (!is_second) scales = line, line += kLineBytes;
    const uint32_t scale =
        has_units ? static_cast<uint32_t>(static_cast<int16_t>(weights.scales[at] / unit)) << 16
                  : WordAt(weights.scales + at);
    AddBits(scale >> (is_second ? 16 : 0), scales);
    if (format.has_offsets) {
      const int steps = (1 << (weights.bits - 1)) - weights.zero_points[at];
      const float offset = static_cast<float>(steps) * weights.scales[at];
      AddBits(WordAt(&offset), line);
      line += kLineBytes;
    }
    const uint8_t* levels = weights.levels + at * bytes;
    if (format.bits == 6) {
      for (size_t i = 0; i < bytes; i += kBlockStep, line += 3 * kLineBytes)
        PackSixes(levels + i, line);
      continue;
    }
    for (size_t i = 0; i < bytes; i += kQuad, line += kLineBytes) {
      const uint32_t stored = WordAt(levels + i);
      AddBits(format.bits == 8 ? stored ^ flip : AsTwoQuads(stored), line);
    }
  }
}

}  // namespace

BlockFormat Unpacked(BlockFormat format) {
  format.bits = 8;
  return WithPanelBytes(format);
}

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
