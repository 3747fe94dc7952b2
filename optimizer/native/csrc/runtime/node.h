// What an op sees of ONNX Runtime. Failures are exceptions, which registry.cc turns into statuses.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/parallel.h"
#include "kernels/scratch.h"
#include "runtime/abi.h"

namespace fusewright {

using Shape = std::vector<int64_t>;

// No machine holds such a tensor. Under this, a size times an attribute fits in an int64.
inline constexpr int64_t kMaxElements = int64_t{1} << 42;

// Throws unless every product of some of the axes is within kMaxElements, even beside an empty one.
// Each input and output passes through here, so the kernels multiply their sizes unchecked.
size_t ElementCount(const Shape& shape);
std::string Describe(const Shape& shape);

inline void Require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// Throws where the runtime reported a failure.
void Check(const ort::Api& api, ort::Status* status);

struct Tensor {
  ort::Type type;
  Shape shape;
  const void* bytes;

  template <typename T>
  const T* data() const {
    return static_cast<const T*>(bytes);
  }
};

// A node while its kernel is made.
class Node {
 public:
  Node(const ort::Api& api, const ort::KernelInfo* info, ort::Type output_type)
      : api_(api), info_(info), output_type_(output_type) {}

  int64_t Int(const char* name, int64_t lowest, int64_t highest) const;
  std::vector<int64_t> Ints(const char* name, size_t count, int64_t lowest, int64_t highest) const;
  float PositiveFloat(const char* name) const;
  std::vector<float> Floats(const char* name) const;
  // Without `otherwise`, the attribute must be there.
  std::string String(const char* name, const char* otherwise = nullptr) const;
  uint8_t ZeroPoint(const char* name) const { return static_cast<uint8_t>(Int(name, 0, 255)); }

  size_t InputCount() const;
  Tensor Constant(size_t index, const char* role) const;
  ort::Type output_type() const { return output_type_; }  // Of the first.

 private:
  void CheckAttribute(ort::Status* status, const char* name) const;

  const ort::Api& api_;
  const ort::KernelInfo* info_;
  ort::Type output_type_;
};

// One run of a node.
class Call {
 public:
  Call(const ort::Api& api, ort::KernelContext* context) : api_(api), context_(context) {}

  Tensor Input(size_t index) const;
  // Null if it is empty. Ask for it before any scratch memory, which is then bounded by real
  // tensors: the other axes of an empty one can have any length.
  void* Output(const Shape& shape, size_t index = 0) const;
  // Memory that lasts until the run ends, and that no other run shares. A task of Pool() must not
  // ask here, but make a Scratch of its own.
  Scratch& scratch() const { return scratch_; }
  // The session's threads.
  ParallelFor Pool() const {
    return [this](size_t count, const Task& task) { RunTasks(count, task); };
  }

 private:
  void RunTasks(size_t count, const Task& task) const;

  const ort::Api& api_;
  ort::KernelContext* context_;
  mutable Scratch scratch_;
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  // Const, because one session may be run from several threads at once.
  virtual void Run(const Call& call) const = 0;
};

}  // namespace fusewright
