// An epilogue drawn by chance, with the buffers that it reads and its meaning in doubles.
#pragma once

#include "harness.h"
#include "kernels/destination.h"

namespace fusewright::check {

class Recipe {
 public:
  // `magnitude` is about that of the values that it will be given.
  Recipe(size_t rows, size_t channels, Element type, double magnitude);

  Epilogue ToEpilogue() const;
  Destination To(void* output) const { return {output, rows_, channels_, operand_}; }
  size_t OutputBytes() const { return rows_ * channels_ * SizeOf(type_); }

  // Sums must equal the values. Floats and levels must be near what the steps make of them.
  void Verify(const GuardedBytes& output, const std::vector<double>& values) const;

 private:
  double Apply(const Step& step, double value, size_t row, size_t channel) const;

  size_t rows_, channels_;
  Element type_;
  uint8_t zero_point_;
  GuardedBytes scale_, bias_;
  Operand operand_;
  GuardedBytes operand_data_;
  std::vector<Step> steps_;
};

}  // namespace fusewright::check
