#include "kernels/depthwise.h"

namespace fusewright {
namespace {

// Up to this many products of 255 and 128 stay under 2^24, where floats hold every integer.
constexpr size_t kMaxExactTaps = 512;
// A block of lines widens those at its edges again, but its input stays in L2 for all panels.
constexpr size_t kBlockLines = 16;
// A tap costs about as much as this many multiplies of the direct algorithm.
constexpr size_t kTapCost = 4;

// The ring's copy pays where it packs a panel's far-apart pixels for many taps to read. In place,
// the pixels at a line's ends go one by one, which only a long line makes up for.
bool IsFasterInPlace(Axis x, size_t channels) {
  const bool copy_pays = channels > (x.stride == 1 ? 1 : 8) * kPanelWidth;
  return !copy_pays && channels >= kPanelWidth && x.Reach() <= 3 && x.output >= 36;
}

// Points each tap of one output pixel at its floats.
void PointIntoImage(const Patches& patches, size_t image, int64_t output_line,
                    int64_t output_column, Range channels, const float* zeros, const float** taps) {
  const Axis y = patches.y, x = patches.x;
  for (int64_t i = 0, line = y.Start(output_line); i < y.kernel; ++i, line += y.dilation) {
    for (int64_t j = 0, column = x.Start(output_column); j < x.kernel; ++j, column += x.dilation) {
      *taps = zeros;
      if (y.Contains(line) && x.Contains(column)) {
        const size_t pixel = (image * y.input + line) * x.input + column;
        const uint8_t* bytes = patches.images + pixel * patches.pixel_bytes;
        *taps = reinterpret_cast<const float*>(bytes) + channels.first;
      }
      ++taps;
    }
  }
}

}  // namespace

// The padded input lines under the window, for one panel at a time. A line is stored as one
// phase for each step of the stride, so that the inputs of adjacent outputs lie side by side.
class Depthwise::Ring {
 public:
  Ring(const Depthwise& owner, const Patches& patches, size_t image, Buffer& scratch)
      : owner_(owner),
        patches_(patches),
        image_(patches.images + image * patches.y.input * patches.x.input * patches.pixel_bytes) {
    const Axis x = patches.x;
    const size_t width = x.output + (x.Reach() - 1) / x.stride;
    for (int64_t phase = 0; phase < std::min(x.stride, x.Reach()); ++phase) {
      const Range inside = x.Inside(phase, phase, width);
      phases_.push_back({x.Start(inside.first) + phase, inside.count,
                         (phase * width + inside.first) * kPanelWidth});
    }
    for (int64_t j = 0, column = 0; j < x.kernel; ++j, column += x.dilation) {
      across_.push_back((column % x.stride * width + column / x.stride) * kPanelWidth);
    }
    while (slots_ < patches.y.Reach()) slots_ *= 2;
    line_size_ = phases_.size() * width * kPanelWidth;
    // The padding is never written again. One more line stands for all those outside the image.
    lines_ = Reserve<float>(scratch, (slots_ + 1) * line_size_);
    std::fill_n(lines_, (slots_ + 1) * line_size_, 0.0f);
  }

  void Begin(Range channels) {
    channels_ = channels;
    filled_ = 0;
  }

  // Points each tap at its input for the first pixel of this output line. Lines must go down.
  void Point(int64_t output_line, const float** taps) {
    const Axis y = patches_.y;
    const int64_t top = y.Start(output_line), end = std::min(top + y.Reach(), y.input);
    for (filled_ = std::max(filled_, top); filled_ < end; ++filled_) Fill(filled_);
    for (int64_t i = 0, line = top; i < y.kernel; ++i, line += y.dilation) {
      const float* slot = y.Contains(line) ? Slot(line) : lines_ + slots_ * line_size_;
      for (const size_t offset : across_) *taps++ = slot + offset;
    }
  }

 private:
  // The part of a line that lies inside the image.
  struct Phase {
    int64_t first_column;
    size_t pixels;
    size_t offset;  // In a slot.
  };

  float* Slot(int64_t line) const { return lines_ + (line & (slots_ - 1)) * line_size_; }

  void Fill(int64_t line) const {
    const size_t channel = channels_.first * SizeOf(owner_.input_type_);
    for (const Phase& phase : phases_) {
      if (phase.pixels == 0) continue;
      const size_t pixel = line * patches_.x.input + phase.first_column;
      Widen(image_ + pixel * patches_.pixel_bytes + channel, phase.pixels,
            Slot(line) + phase.offset);
    }
  }

  void Widen(const uint8_t* from, size_t pixels, float* to) const {
    constexpr size_t kPanelBytes = kPanelWidth * sizeof(float);
    size_t stride = patches_.x.stride * patches_.pixel_bytes;
    if (owner_.input_type_ == Element::kFloat) {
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
  const uint8_t* image_;
  std::vector<Phase> phases_;
  std::vector<size_t> across_;  // From a slot to each of its taps.
  int64_t slots_ = 1;           // A power of two.
  size_t line_size_;
  float* lines_;
  Range channels_{};
  int64_t filled_ = 0;
};

bool Depthwise::Suits(const Weights& weights) {
  return weights.groups == weights.channels && weights.groups > 1 && weights.depth <= kMaxExactTaps;
}

Depthwise::Depthwise(const InstructionSet& set, const Weights& weights)
    : kernels_(set.vectors),
      input_type_(weights.AreFloats() ? Element::kFloat : Element::kLevel),
      bands_(CutIntoBands(weights.channels, 1, 1)) {
  std::vector<float> floats(weights.depth);
  std::vector<int8_t> bytes(weights.depth);
  Buffer packed;
  for (Band& band : bands_) {
    for (Span& span : band) {
      span.packed = packed.size();
      auto* panel =
          static_cast<float*>(Extend(packed, weights.depth * kPanelWidth * sizeof(float)));
      for (size_t column = 0; column < span.channels.count; ++column) {
        void* row = weights.AreFloats() ? static_cast<void*>(floats.data()) : bytes.data();
        weights.read(span.channels.first + column, row);
        for (size_t tap = 0; tap < weights.depth; ++tap) {
          panel[tap * kPanelWidth + column] = weights.AreFloats() ? floats[tap] : bytes[tap];
        }
      }
    }
  }
  packed_ = Packed(packed);
}

void Depthwise::Run(const Patches& patches, const Epilogue& epilogue,
                    const Destination& destination, const ParallelFor& parallel_for) const {
  const bool is_in_place =
      input_type_ == Element::kFloat && IsFasterInPlace(patches.x, destination.channels);
  const auto run = is_in_place ? &Depthwise::RunInPlace : &Depthwise::RunThroughRing;
  const Blocks blocks(patches.y.output, kBlockLines, 1);
  const size_t bands = bands_.size(), tap_count = patches.y.kernel * patches.x.kernel;
  const size_t work = destination.rows * destination.channels * tap_count * kTapCost;
  ForEachShare(patches.batch * blocks.Count() * bands, work, parallel_for, [&](Range share) {
    for (size_t block = share.first / bands; block * bands < share.end(); ++block) {
      const Range some = share.Within({block * bands, bands});
      (this->*run)(patches, block / blocks.Count(), blocks[block % blocks.Count()],
                   {some.first - block * bands, some.count}, epilogue, destination);
    }
  });
}

void Depthwise::RunThroughRing(const Patches& patches, size_t image, Range lines, Range bands,
                               const Epilogue& epilogue, const Destination& destination) const {
  const size_t height = patches.y.output, width = patches.x.output;
  const size_t tap_count = patches.y.kernel * patches.x.kernel;
  thread_local Buffer scratch;
  Ring ring(*this, patches, image, scratch);
  const float* taps[kMaxExactTaps];
  for (size_t band = bands.first; band < bands.end(); ++band) {
    for (const Span& span : bands_[band]) {
      ring.Begin(span.channels);
      for (size_t line = lines.first; line < lines.end(); ++line) {
        ring.Point(line, taps);
        const Range rows{(image * height + line) * width, width};
        WithTarget(destination, epilogue.type, rows, span.channels, [&](const Target& target) {
          kernels_.convolve_line(taps, tap_count, kPanelWidth, WeightsOf(span), epilogue, target);
        });
      }
    }
  }
}

void Depthwise::RunInPlace(const Patches& patches, size_t image, Range lines, Range bands,
                           const Epilogue& epilogue, const Destination& destination) const {
  const Axis y = patches.y, x = patches.x;
  const size_t tap_count = y.kernel * x.kernel, step = x.stride * destination.channels;
  const Range inside = x.Inside(0, x.Reach() - 1, x.output);
  // It only grows, and is never written. It stands for every line and pixel outside the image.
  thread_local std::vector<float> zeros;
  const size_t last_pixel = std::max<size_t>(inside.count, 1) - 1;
  zeros.resize(std::max(zeros.size(), last_pixel * step + kPanelWidth));
  const float* taps[kMaxExactTaps];
  for (size_t line = lines.first; line < lines.end(); ++line) {
    for (Range pixels{0, 0}; (pixels.first = pixels.end()) < static_cast<size_t>(x.output);) {
      // A pixel whose window hangs over the side goes alone.
      pixels.count = pixels.first == inside.first ? std::max<size_t>(inside.count, 1) : 1;
      const Range rows{(image * y.output + line) * x.output + pixels.first, pixels.count};
      for (size_t band = bands.first; band < bands.end(); ++band) {
        for (const Span& span : bands_[band]) {
          PointIntoImage(patches, image, line, pixels.first, span.channels, zeros.data(), taps);
          WithTarget(destination, epilogue.type, rows, span.channels, [&](const Target& target) {
            kernels_.convolve_line(taps, tap_count, step, WeightsOf(span), epilogue, target);
          });
        }
      }
    }
  }
}

const float* Depthwise::WeightsOf(const Span& span) const {
  return reinterpret_cast<const float*>(&packed_[span.packed]);
}

}  // namespace fusewright
