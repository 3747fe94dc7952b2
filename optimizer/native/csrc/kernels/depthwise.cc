#include "kernels/depthwise.h"

namespace fusewright {
namespace {

// Up to this many products of 255 and 128 stay under 2^24, where floats hold every integer.
constexpr size_t kMaxExactTaps = 512;
// A block of lines widens those at its edges again, but its input stays in L2 for all panels.
constexpr size_t kBlockLines = 16;
// A tap costs about as much as this many multiplies of the direct algorithm.
constexpr size_t kTapCost = 4;

}  // namespace

// The padded input lines under the window, for one panel of one image. A line is stored as one
// phase for each step of the stride, so that the inputs of adjacent outputs lie side by side.
class Depthwise::Ring {
 public:
  Ring(const Depthwise& owner, const Patches& patches, size_t image, Range channels,
       Buffer& scratch)
      : owner_(owner),
        patches_(patches),
        channels_(channels),
        image_(image),
        phases_(std::min(patches.x.stride, patches.x.Reach())),
        width_(patches.x.output + (patches.x.Reach() - 1) / patches.x.stride),
        slots_(patches.y.Reach()),
        lines_(Reserve<float>(scratch, slots_ * phases_ * width_ * kPanelWidth)) {
    for (int64_t j = 0; j < patches.x.kernel; ++j) {
      const int64_t column = j * patches.x.dilation, stride = patches.x.stride;
      across_[j] = (column % stride * width_ + column / stride) * kPanelWidth;
    }
  }

  // Points each tap at its input for the first pixel of this output line. Lines must go down.
  void Point(int64_t output_line, const float** taps) {
    const Axis y = patches_.y;
    const int64_t top = output_line * y.stride;
    for (filled_ = std::max(filled_, top); filled_ < top + slots_; ++filled_) {
      for (int64_t phase = 0; phase < phases_; ++phase) Fill(filled_, phase);
    }
    for (int64_t i = 0; i < y.kernel; ++i) {
      const float* line = Slot(top + i * y.dilation);
      for (int64_t j = 0; j < patches_.x.kernel; ++j) *taps++ = line + across_[j];
    }
  }

 private:
  float* Slot(int64_t padded_line) const {
    return lines_ + padded_line % slots_ * phases_ * width_ * kPanelWidth;
  }

  void Fill(int64_t padded_line, int64_t phase) const {
    const Axis y = patches_.y, x = patches_.x;
    const int64_t line = padded_line - y.pad_before;
    const Range inside = y.Contains(line) ? x.Inside(phase, phase, width_) : Range{0, 0};
    float* const slot = Slot(padded_line) + phase * width_ * kPanelWidth;
    std::fill(slot, slot + inside.first * kPanelWidth, 0.0f);
    std::fill(slot + inside.end() * kPanelWidth, slot + width_ * kPanelWidth, 0.0f);
    if (inside.count == 0) return;
    const size_t pixel = (image_ * y.input + line) * x.input + x.Start(inside.first) + phase;
    const size_t start =
        pixel * patches_.pixel_bytes + channels_.first * SizeOf(owner_.input_type_);
    Widen(patches_.images + start, inside.count, slot + inside.first * kPanelWidth);
  }

  void Widen(const uint8_t* from, size_t pixels, float* to) const {
    constexpr size_t kPanelBytes = kPanelWidth * sizeof(float);
    size_t stride = patches_.x.stride * patches_.pixel_bytes;
    if (owner_.input_type_ == Element::kFloat) {
      if (channels_.count < kPanelWidth) std::memset(to, 0, pixels * kPanelBytes);
      return CopyRows(to, kPanelBytes, from, stride, pixels, channels_.count * sizeof(float));
    }
    if (channels_.count < kPanelWidth) {
      thread_local Buffer scratch;
      auto* wide = Reserve<uint8_t>(scratch, pixels * kPanelWidth);
      CopyRows(wide, kPanelWidth, from, stride, pixels, channels_.count);
      from = wide;
      stride = kPanelWidth;
    }
    owner_.kernels_.widen_panel(from, stride, pixels, patches_.padding, to);
  }

  const Depthwise& owner_;
  const Patches& patches_;
  Range channels_;
  size_t image_;
  int64_t phases_, width_, slots_, filled_ = 0;
  float* lines_;
  size_t across_[kMaxExactTaps];  // From a line to each of its taps.
};

bool Depthwise::Suits(const Weights& weights) {
  return weights.groups == weights.channels && weights.groups > 1 && weights.depth <= kMaxExactTaps;
}

Depthwise::Depthwise(const InstructionSet& set, const Weights& weights)
    : kernels_(set.vectors),
      input_type_(weights.are_floats ? Element::kFloat : Element::kLevel),
      bands_(CutIntoBands(weights.channels, 1, 1)) {
  std::vector<float> floats(weights.depth);
  std::vector<int8_t> bytes(weights.depth);
  for (Band& band : bands_) {
    for (Span& span : band) {
      span.packed = packed_.size();
      auto* panel =
          static_cast<float*>(Extend(packed_, weights.depth * kPanelWidth * sizeof(float)));
      for (size_t column = 0; column < span.channels.count; ++column) {
        void* row = weights.are_floats ? static_cast<void*>(floats.data()) : bytes.data();
        weights.read(span.channels.first + column, row);
        for (size_t tap = 0; tap < weights.depth; ++tap) {
          panel[tap * kPanelWidth + column] = weights.are_floats ? floats[tap] : bytes[tap];
        }
      }
    }
  }
}

void Depthwise::Run(const Patches& patches, const Epilogue& epilogue,
                    const Destination& destination, const ParallelFor& parallel_for) const {
  const size_t height = patches.y.output, width = patches.x.output;
  const size_t tap_count = patches.y.kernel * patches.x.kernel;
  const Blocks blocks{height, kBlockLines};
  const auto convolve = [&](size_t block, size_t band) {
    thread_local Buffer scratch;
    const size_t image = block / blocks.Count();
    const Range lines = blocks[block % blocks.Count()];
    const float* taps[kMaxExactTaps];
    for (const Span& span : bands_[band]) {
      Ring ring(*this, patches, image, span.channels, scratch);
      const auto* weights = reinterpret_cast<const float*>(&packed_[span.packed]);
      for (size_t line = lines.first; line < lines.end(); ++line) {
        ring.Point(line, taps);
        const Range rows{(image * height + line) * width, width};
        WithTarget(destination, epilogue.type, rows, span.channels, [&](const Target& target) {
          kernels_.convolve_line(taps, tap_count, weights, epilogue, target);
        });
      }
    }
  };
  const size_t work = destination.rows * destination.channels * tap_count * kTapCost;
  ForEachBlockAndBand(patches.batch * blocks.Count(), bands_.size(), work, parallel_for, convolve);
}

}  // namespace fusewright
