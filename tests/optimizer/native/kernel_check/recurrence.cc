#include "kernels/recurrence.h"

#include <cmath>

#include "sweeps.h"

namespace fusewright::check {
namespace {

using Doubles = std::vector<double>;

struct Matrix {
  Matrix(size_t channels, size_t columns)
      : levels(Guarded<int8_t>(channels * columns, [] { return Between(-128, 127); })),
        scales(UniformFloats(channels, 0, 0.02 / std::sqrt(columns))),
        bias(UniformFloats(channels, -1, 1)),
        depth(columns) {}

  GateWeights View() const {
    return {levels.As<int8_t>(), scales.As<float>(), bias.As<float>(), depth};
  }

  template <typename T>
  double Times(const T* row, size_t channel) const {
    double sum = 0;
    for (size_t i = 0; i < depth; ++i)
      sum += double{row[i]} * levels.As<int8_t>()[channel * depth + i];
    return sum * scales.As<float>()[channel] + bias.As<float>()[channel];
  }

  GuardedBytes levels, scales, bias;
  size_t depth;
};

void NaiveStep(Cell cell, const Matrix& of_input, const Matrix& of_state, const float* input,
               Doubles& state, Doubles& memory) {
  const Doubles before = state;
  const size_t hidden = state.size();
  const auto sum = [&](size_t at) {
    return of_input.Times(input, at) + of_state.Times(before.data(), at);
  };
  const auto gate = [&](size_t at) { return 1 / (1 + std::exp(-sum(at))); };
  Doubles reset = before;
  for (size_t i = 0; i < hidden; ++i) reset[i] *= gate(hidden + i);
  for (size_t i = 0; i < hidden; ++i) {
    const size_t third = 2 * hidden + i;
    if (cell == Cell::kLstm) {
      memory[i] = gate(third) * memory[i] + gate(i) * std::tanh(sum(third + hidden));
      state[i] = gate(hidden + i) * std::tanh(memory[i]);
    } else {
      const double past = cell == Cell::kGru
                              ? of_state.Times(reset.data(), third)
                              : gate(hidden + i) * of_state.Times(before.data(), third);
      state[i] =
          (1 - gate(i)) * std::tanh(of_input.Times(input, third) + past) + gate(i) * before[i];
    }
  }
}

void Check(const Sets& sets, Cell cell, size_t steps, size_t batch, size_t depth, size_t hidden) {
  const bool is_reversed = OneIn(2);
  BeginCase("Recurrence of cell %d, %zu steps%s, batch %zu, %zu to %zu", static_cast<int>(cell),
            steps, is_reversed ? " reversed" : "", batch, depth, hidden);
  const Matrix of_input(GatesOf(cell) * hidden, depth), of_state(GatesOf(cell) * hidden, hidden);
  const size_t size = batch * hidden;
  const GuardedBytes inputs = UniformFloats(steps * batch * depth, -2, 2);
  const GuardedBytes first = UniformFloats(size, -1, 1);
  const GuardedBytes lengths = Guarded<int32_t>(batch, [&] { return Between(0, steps); });

  Doubles expected(steps * size);
  for (size_t row = 0; row < batch; ++row) {
    Doubles state(first.As<float>() + row * hidden, first.As<float>() + (row + 1) * hidden),
        memory = state;
    for (size_t i = 0, length = lengths.As<int32_t>()[row]; i < length; ++i) {
      const size_t at = (is_reversed ? length - 1 - i : i) * batch + row;
      NaiveStep(cell, of_input, of_state, inputs.As<float>() + at * depth, state, memory);
      std::copy(state.begin(), state.end(), &expected[at * hidden]);
    }
  }
  ForEachSet(
      sets, expected.size() * sizeof(float), Agreement::kWithinTolerance,
      [&](const InstructionSet& set, void* output) {
        const GuardedBytes state(first.size()), memory(first.size());
        for (const auto* each : {&state, &memory})
          std::copy_n(first.data(), first.size(), each->data());
        Recurrence(set, cell, of_input.View(), of_state.View())
            .Run({inputs.As<float>(), steps, batch, lengths.As<int32_t>(), is_reversed,
                  state.As<float>(), memory.As<float>(), static_cast<float*>(output), size},
                 InAnyOrder);
      },
      [&](const GuardedBytes& output) {
        for (size_t i = 0; i < expected.size(); ++i)
          ExpectNear(output.As<float>()[i], expected[i], 1e-3, i);
      });
}

}  // namespace

void SweepRecurrence(const Sets& sets) {
  for (const Cell cell : {Cell::kLstm, Cell::kGru, Cell::kGruWithLateReset}) {
    for (const size_t hidden : kChannelCounts)
      Check(sets, cell, 4, Between(1, 4), Between(1, 9), hidden);
    Check(sets, cell, 0, 2, 3, 5);
    Check(sets, cell, 2, 40, 3, 80);
  }
}

}  // namespace fusewright::check
