// The direct algorithm behind Conv and MatMul: patches times packed weights, block by block.
#pragma once

#include <functional>
#include <vector>

#include "kernels/dispatch.h"
#include "kernels/parallel.h"
#include "kernels/patches.h"

namespace fusewright {

// Up to this many products of 255 and 128 fit in an int32.
inline constexpr size_t kMaxDepth = 65536;

// A whole output, with one row for each pixel.
struct Destination {
  void* output;
  const uint8_t* operand;
  size_t rows;
  size_t channels;
};

class Product {
 public:
  // Writes one output channel's weights, in the order of a patch's bytes.
  using ReadChannel = std::function<void(size_t channel, int8_t* weights)>;

  Product(const InstructionSet& set, size_t channels, size_t depth, size_t groups,
          uint8_t input_zero_point, const ReadChannel& read);

  void Run(const Patches& patches, const Epilogue& epilogue, const Destination& destination,
           const ParallelFor& parallel_for) const;

 private:
  // The adjacent panels of one group that the microkernel multiplies at once.
  struct Span {
    size_t start;  // In packed_.
    size_t group;
    size_t channel;
    size_t width;
  };

  const InstructionSet& set_;
  std::vector<Span> spans_;
  std::vector<int32_t> initial_;  // By channel: the sums that cancel the input's zero point.
  Buffer packed_;
};

// The epilogue as a pass of its own, over stored int32 sums or floats.
void RunEpilogue(const InstructionSet& set, const void* values, bool are_sums,
                 const Epilogue& epilogue, const Destination& destination,
                 const ParallelFor& parallel_for);

}  // namespace fusewright
