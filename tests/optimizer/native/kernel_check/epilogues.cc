// RunEpilogue: an epilogue as a pass of its own.
#include "kernels/elementwise.h"
#include "recipe.h"
#include "sweeps.h"

namespace fusewright::check {
namespace {

void CheckSteps(const Sets& sets, size_t rows, size_t channels, Element from) {
  const Element to =
      from == Element::kSum && OneIn(4) ? Element::kSum : OneOf({Element::kLevel, Element::kFloat});
  BeginCase("RunEpilogue of %zu rows of %zu, from type %d to %d", rows, channels,
            static_cast<int>(from), static_cast<int>(to));
  const int magnitude = from == Element::kSum ? 1 << 29 : 255;
  std::vector<double> values(rows * channels);
  const GuardedBytes input(values.size() * SizeOf(from));
  for (size_t i = 0; i < values.size(); ++i) {
    if (from == Element::kLevel) values[i] = input.data()[i] = AnyLevel();
    if (from == Element::kFloat) values[i] = input.As<float>()[i] = Uniform(-magnitude, magnitude);
    if (from == Element::kSum) values[i] = input.As<int32_t>()[i] = Between(-magnitude, magnitude);
  }
  const Recipe recipe(rows, channels, to, magnitude);
  ForEachSet(
      sets, recipe.OutputBytes(), Agreement::kBitForBit,
      [&](const InstructionSet& set, void* output) {
        RunEpilogue(set.vectors, input.data(), from, recipe.ToEpilogue(), recipe.To(output),
                    InAnyOrder);
      },
      [&](const GuardedBytes& output) { recipe.Verify(output, values); });
}

// Without steps, the rounding must be exact. With them, the sets must still agree.
void CheckAwkwardValues(const Sets& sets, size_t rows, size_t channels, bool has_steps) {
  BeginCase("RunEpilogue of %zu rows of %zu awkward floats", rows, channels);
  const GuardedBytes input = Guarded<float>(rows * channels, AwkwardFloat);
  const GuardedBytes ones = UniformFloats(channels + kPanelWidth - 1, 1, 1);
  const GuardedBytes zeros = UniformFloats(channels + kPanelWidth - 1, 0, 0);
  const Recipe recipe(rows, channels, Element::kLevel, 1);
  Epilogue epilogue = recipe.ToEpilogue();
  epilogue.scale = ones.As<float>();
  epilogue.bias = zeros.As<float>();
  if (!has_steps) epilogue.step_count = 0;
  ForEachSet(
      sets, rows * channels, Agreement::kBitForBit,
      [&](const InstructionSet& set, void* output) {
        RunEpilogue(set.vectors, input.data(), Element::kFloat, epilogue, recipe.To(output),
                    InAnyOrder);
      },
      [&](const GuardedBytes& output) {
        for (size_t i = 0; !has_steps && i < output.size(); ++i) {
          ExpectLevel(output.data()[i], input.As<float>()[i], epilogue.zero_point, 0, i);
        }
      });
}

}  // namespace

void SweepEpilogues(const Sets& sets) {
  for (const size_t channels : kChannelCounts) {
    for (const size_t rows : {0, 1, 2, 3, 5, 6, 7, 11, 12, 13, 17, 18, 29, 30}) {
      for (const Element from : {Element::kLevel, Element::kFloat, Element::kSum}) {
        CheckSteps(sets, rows, channels, from);
      }
      CheckAwkwardValues(sets, rows, channels, OneIn(2));
    }
  }
  for (int i = 0; i < 3; ++i) CheckSteps(sets, 1000, 81, Element::kLevel);
}

}  // namespace fusewright::check
