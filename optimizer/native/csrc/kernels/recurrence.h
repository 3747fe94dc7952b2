// One direction of an LSTM or a GRU whose weights are in int8, with ONNX's order of gates.
//
// One product in int16 takes the inputs of all steps. A step then waits for the state's weights to
// come from the cache, so those stay bytes. The state itself is split into a high and a low byte,
// which are two rows of one product: a second row costs next to nothing, and gives it 16 bits.
#pragma once

#include <optional>

#include "kernels/rounded_product.h"
#include "kernels/scratch.h"

namespace fusewright {

enum class Cell { kLstm, kGru, kGruWithLateReset };

constexpr size_t GatesOf(Cell cell) { return cell == Cell::kLstm ? 4 : 3; }

// A row of levels and a scale for each gate's channels, and their biases.
struct GateWeights {
  const int8_t* levels;
  const float *scales, *bias;
  size_t depth;
};

struct Sequences {
  const float* inputs;  // [steps, batch, depth]
  size_t steps, batch;
  const int32_t* lengths;  // Null if all are whole. None is over `steps`.
  bool is_reversed;
  float *state, *memory;  // [batch, hidden], from first to last. A GRU has no memory.
  float* outputs;         // A state for each step, and zeros past a length.
  size_t step_stride;
};

class Recurrence {
 public:
  Recurrence(const InstructionSet& set, Cell cell, const GateWeights& input,
             const GateWeights& state);

  void Run(const Sequences& sequences, const ParallelFor& parallel_for) const;

 private:
  // The product of the state with some gates' weights.
  class StateProduct {
   public:
    StateProduct(const InstructionSet& set, const GateWeights& weights, Range channels);

    // Returns a row for each of the batch, in memory from `scratch`.
    float* Run(const float* states, size_t batch, Scratch& scratch,
               const ParallelFor& parallel_for) const;

   private:
    const VectorKernels& kernels_;
    size_t depth_, channels_;
    Aligned<float> scales_, bias_, zeros_;
    Product product_;
  };

  void Step(const Sequences& sequences, const float* const* inputs,
            const ParallelFor& parallel_for) const;

  const VectorKernels& kernels_;
  Cell cell_;
  size_t depth_, hidden_;
  Aligned<float> scales_, bias_;
  RoundedProduct of_input_;
  StateProduct of_state_;
  std::optional<StateProduct> of_reset_state_;
};

}  // namespace fusewright
