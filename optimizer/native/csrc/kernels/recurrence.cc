#include "kernels/recurrence.h"

namespace fusewright {
namespace {

// A state's levels are 256 * (high - 128) + (low - 128).
constexpr float kStateLevels = 127 * 257;
constexpr uint8_t kMiddle = 128;
constexpr float kSigmoid = 1, kTanh = 2;

template <typename T>
Weights WeightsOf(const GateWeights& weights, Range channels) {
  const auto read = [=](size_t channel, void* row) {
    const int8_t* levels = weights.levels + (channels.first + channel) * weights.depth;
    for (size_t i = 0; i < weights.depth; ++i) {
      const T level = levels[i];
      std::memcpy(static_cast<char*>(row) + i * sizeof level, &level, sizeof level);
    }
  };
  return {sizeof(T), channels.count, weights.depth, 1, sizeof(T) == 1 ? kMiddle : uint8_t{0}, read};
}

Aligned<float> ByChannel(const float* values, Range channels) {
  Aligned<float> padded(values + channels.first, values + channels.end());
  padded.resize(channels.count + kPanelWidth);
  return padded;
}

Patches RowsOf(const void* data, size_t count, size_t bytes) {
  const auto rows = static_cast<int64_t>(count);
  return {static_cast<const uint8_t*>(data), 1, {}, {rows, rows}, bytes, 1, 0};
}

}  // namespace

Recurrence::StateProduct::StateProduct(const InstructionSet& set, const GateWeights& weights,
                                       Range channels)
    : kernels_(set.vectors),
      depth_(weights.depth),
      channels_(channels.count),
      scales_(ByChannel(weights.scales, channels)),
      bias_(ByChannel(weights.bias, channels)),
      zeros_(scales_.size()),
      product_(set, WeightsOf<int8_t>(weights, channels)) {}

float* Recurrence::StateProduct::Run(const float* states, size_t batch, Scratch& scratch,
                                     const ParallelFor& parallel_for) const {
  const size_t depth = depth_, channels = channels_;
  auto* __restrict shorts = scratch.Take<int16_t>(depth);
  auto* __restrict bytes = scratch.Take<uint8_t>(2 * batch * depth);
  float* steps = scratch.Take<float>(batch);
  for (size_t row = 0; row < batch; ++row) {
    steps[row] =
        kernels_.round_to_shorts({states + row * depth, 0, 1, depth}, kStateLevels, shorts);
    for (size_t i = 0; i < depth; ++i) {
      const auto level = static_cast<uint16_t>(shorts[i] + 257 * kMiddle);
      bytes[row * depth + i] = level >> 8;
      bytes[(batch + row) * depth + i] = level & 0xff;
    }
  }
  float* sums = scratch.Take<float>(2 * batch * channels);
  product_.Run(RowsOf(bytes, 2 * batch, depth),
               {scales_.data(), zeros_.data(), nullptr, 0, Element::kFloat, 0},
               {sums, 2 * batch, channels}, parallel_for);
  for (size_t row = 0; row < batch; ++row) {
    float* __restrict high = sums + row * channels;
    const float *low = high + batch * channels, step = steps[row];
    for (size_t i = 0; i < channels; ++i) high[i] = (high[i] * 256 + low[i]) * step + bias_[i];
  }
  return sums;
}

Recurrence::Recurrence(const InstructionSet& set, Cell cell, const GateWeights& input,
                       const GateWeights& state)
    : kernels_(set.vectors),
      cell_(cell),
      depth_(input.depth),
      hidden_(state.depth),
      scales_(ByChannel(input.scales, {0, GatesOf(cell) * hidden_})),
      bias_(ByChannel(input.bias, {0, GatesOf(cell) * hidden_})),
      of_input_(set, WeightsOf<float>(input, {0, GatesOf(cell) * hidden_})),
      of_state_(set, state, {0, (cell == Cell::kGru ? 2 : GatesOf(cell)) * hidden_}) {
  if (cell == Cell::kGru) of_reset_state_.emplace(set, state, Range{2 * hidden_, hidden_});
}

void Recurrence::Run(const Sequences& sequences, const ParallelFor& parallel_for) const {
  const size_t batch = sequences.batch, width = GatesOf(cell_) * hidden_;
  const size_t rows = sequences.steps * batch;
  Scratch scratch;
  float* products = scratch.Take<float>(rows * width);
  of_input_.Run(RowsOf(sequences.inputs, rows, depth_ * sizeof(float)),
                {scales_.data(), bias_.data(), nullptr, 0, Element::kFloat, 0},
                {products, rows, width}, parallel_for);

  const auto length_of = [&](size_t row) -> size_t {
    return sequences.lengths ? sequences.lengths[row] : sequences.steps;
  };
  auto* inputs = scratch.Take<const float*>(batch);
  for (size_t i = 0; i < sequences.steps; ++i) {
    const size_t step = sequences.is_reversed ? sequences.steps - 1 - i : i;
    for (size_t row = 0; row < batch; ++row) {
      inputs[row] = step < length_of(row) ? products + (step * batch + row) * width : nullptr;
    }
    if (std::any_of(inputs, inputs + batch, [](const float* input) { return input; })) {
      Step(sequences, inputs, parallel_for);
    }
    for (size_t row = 0; row < batch; ++row) {
      float* output = sequences.outputs + step * sequences.step_stride + row * hidden_;
      inputs[row] ? std::copy_n(sequences.state + row * hidden_, hidden_, output)
                  : std::fill_n(output, hidden_, 0.0f);
    }
  }
  for (size_t row = 0; row < batch; ++row) {
    if (length_of(row) > 0) continue;  // Otherwise it ends in zeros, as in ONNX Runtime.
    std::fill_n(sequences.state + row * hidden_, hidden_, 0.0f);
    if (sequences.memory) std::fill_n(sequences.memory + row * hidden_, hidden_, 0.0f);
  }
}

// A row whose input is null has ended, or has not begun.
void Recurrence::Step(const Sequences& sequences, const float* const* inputs,
                      const ParallelFor& parallel_for) const {
  const size_t batch = sequences.batch, hidden = hidden_;
  const size_t width = (cell_ == Cell::kGru ? 2 : GatesOf(cell_)) * hidden;
  Scratch scratch;
  float* all_gates = of_state_.Run(sequences.state, batch, scratch, parallel_for);
  const auto each_row = [&](auto visit) {
    for (size_t row = 0; row < batch; ++row) {
      if (inputs[row]) visit(row * hidden, inputs[row], all_gates + row * width);
    }
  };
  float* __restrict state = sequences.state;

  if (cell_ == Cell::kLstm) {
    float* __restrict memory = sequences.memory;
    return each_row([&](size_t at, const float* input, float* gates) {
      float *in = gates, *out = in + hidden, *forget = out + hidden, *fresh = forget + hidden;
      kernels_.squash(input, kSigmoid, 3 * hidden, gates);
      kernels_.squash(input + 3 * hidden, kTanh, hidden, fresh);
      for (size_t i = 0; i < hidden; ++i)
        memory[at + i] = forget[i] * memory[at + i] + in[i] * fresh[i];
      std::fill_n(fresh, hidden, 0.0f);
      kernels_.squash(memory + at, kTanh, hidden, fresh);
      for (size_t i = 0; i < hidden; ++i) state[at + i] = out[i] * fresh[i];
    });
  }

  // The reset gate scales the state's product if it is late, and otherwise the state.
  float* all_fresh = scratch.Take<float>(batch * hidden);
  std::fill_n(all_fresh, batch * hidden, 0.0f);
  each_row([&](size_t at, const float* input, float* gates) {
    kernels_.squash(input, kSigmoid, 2 * hidden, gates);
    const float *reset = gates + hidden, *scaled = of_reset_state_ ? state + at : reset + hidden;
    for (size_t i = 0; i < hidden; ++i) all_fresh[at + i] = reset[i] * scaled[i];
  });
  if (of_reset_state_) all_fresh = of_reset_state_->Run(all_fresh, batch, scratch, parallel_for);
  each_row([&](size_t at, const float* input, const float* update) {
    float* fresh = all_fresh + at;
    kernels_.squash(input + 2 * hidden, kTanh, hidden, fresh);
    for (size_t i = 0; i < hidden; ++i)
      state[at + i] = fresh[i] + update[i] * (state[at + i] - fresh[i]);
  });
}

}  // namespace fusewright
