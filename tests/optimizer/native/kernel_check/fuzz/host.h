// A stand-in for ONNX Runtime, so that the whole library runs under the sanitizers. Like the real
// one, it vouches for the inputs' count and types, and for nothing else.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/abi.h"

namespace fusewright::fuzz {

using Ints = std::vector<int64_t>;
using Attribute = std::variant<int64_t, float, std::string, Ints, std::vector<float>>;

// Larger tensors are refused, as a runtime refuses those beyond its memory.
inline constexpr size_t kMaxElements = 1 << 15;

struct Tensor {
  ort::Type type;
  Ints shape;
  bool is_constant = false;
  std::vector<uint8_t> bytes = {};
};

// Gives the tensor exactly its bytes. False where it is too large.
bool Allocate(Tensor& tensor);

struct Case {
  const ort::CustomOp* op;
  std::map<std::string, Attribute> attributes;
  std::vector<std::optional<Tensor>> inputs;  // An optional one may be left empty.
};

std::string Describe(const Case& node);

// What the library registers, by name.
std::map<std::string, const ort::CustomOp*> LoadOps();

// Makes the node's kernel and runs it. Returns the library's error, if any.
std::optional<std::string> Run(const Case& node);

}  // namespace fusewright::fuzz
