// How an op joins the library: its own file holds a Registered list of its signatures.
#pragma once

#include <initializer_list>
#include <memory>

#include "runtime/node.h"

namespace fusewright {

inline constexpr ort::Type kAny = ort::Type::kAny, kFloat = ort::Type::kFloat,
                           kLevels = ort::Type::kUint8, kWeights = ort::Type::kInt8,
                           kSums = ort::Type::kInt32;

using MakeKernel = std::unique_ptr<Kernel> (*)(const Node&);

template <typename Made>
std::unique_ptr<Kernel> Make(const Node& node) {
  return std::make_unique<Made>(node);
}

struct Op {
  std::string name;  // Without an underscore. It ends in ToFloat if the first output is float.
  MakeKernel make;
  std::vector<ort::Type> inputs, outputs;
  size_t optional_inputs = 0;  // The last ones.
  // A model has a fallback for each body, and each needs a name of its own: Int8Conv, then
  // Int8Conv_2 and so on. The runtime spends some 0.1 ms on each name whenever a session opens.
  int variants = 1;
};

struct Registered {
  Registered(std::initializer_list<Op> ops);
};

}  // namespace fusewright
