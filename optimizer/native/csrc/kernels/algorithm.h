// A way to compute a layer's sums. Each packs the weights in its own way, once.
#pragma once

#include <functional>

#include "kernels/destination.h"
#include "kernels/dispatch.h"
#include "kernels/packed.h"
#include "kernels/patches.h"

namespace fusewright {

// Up to this many products of 255 and 128 fit in an int32.
inline constexpr size_t kMaxDepth = 65536;

struct Weights {
  size_t element_size;  // Of int8, int16 or float. The input is the same, but levels for int8.
  size_t channels;
  size_t depth;  // In elements.
  size_t groups;
  uint8_t input_zero_point;
  // Writes one output channel's weights, in the order of a patch's elements.
  std::function<void(size_t channel, void* weights)> read;

  bool AreBytes() const { return element_size == 1; }
  bool AreFloats() const { return element_size == sizeof(float); }
};

class Algorithm {
 public:
  virtual ~Algorithm() = default;
  virtual void Run(const Patches& patches, const Epilogue& epilogue, const Destination& destination,
                   const ParallelFor& parallel_for) const = 0;
};

}  // namespace fusewright
