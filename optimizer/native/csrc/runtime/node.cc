#include "runtime/node.h"

#include <cmath>
#include <exception>
#include <memory>
#include <mutex>

namespace fusewright {
namespace {

Tensor ReadTensor(const ort::Api& api, const ort::Value* value) {
  Require(value != nullptr, "an input is missing");
  ort::TensorInfo* info = nullptr;
  Check(api, api.GetTensorTypeAndShape(value, &info));
  const std::unique_ptr<ort::TensorInfo, void (*)(ort::TensorInfo*)> owner(
      info, api.ReleaseTensorTypeAndShapeInfo);

  Tensor tensor{};
  size_t rank = 0;
  Check(api, api.GetTensorElementType(info, &tensor.type));
  Check(api, api.GetDimensionsCount(info, &rank));
  tensor.shape.resize(rank);
  Check(api, api.GetDimensions(info, tensor.shape.data(), rank));
  ElementCount(tensor.shape);
  void* bytes = nullptr;
  Check(api, api.GetTensorMutableData(const_cast<ort::Value*>(value), &bytes));
  tensor.bytes = bytes;
  return tensor;
}

[[noreturn]] void RefuseAttribute(const char* name, const std::string& problem) {
  throw std::invalid_argument(std::string("attribute '") + name + "' " + problem);
}

void CheckRange(const char* name, int64_t value, int64_t lowest, int64_t highest) {
  if (value >= lowest && value <= highest) return;
  RefuseAttribute(name,
                  "holds " + std::to_string(value) + ", outside " + Describe({lowest, highest}));
}

}  // namespace

size_t ElementCount(const Shape& shape) {
  int64_t product = 1;
  bool is_empty = false;
  for (const int64_t size : shape) {
    is_empty |= size == 0;
    if (size < 0 || __builtin_mul_overflow(product, size == 0 ? 1 : size, &product) ||
        product > kMaxElements) {
      throw std::invalid_argument("a tensor of shape " + Describe(shape) +
                                  " is too large; check the node's attributes and inputs");
    }
  }
  return is_empty ? 0 : product;
}

std::string Describe(const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return "[" + sizes + "]";
}

void Check(const ort::Api& api, ort::Status* status) {
  if (status == nullptr) return;
  const std::unique_ptr<ort::Status, void (*)(ort::Status*)> owner(status, api.ReleaseStatus);
  throw std::runtime_error(api.GetErrorMessage(status));
}

void Node::CheckAttribute(ort::Status* status, const char* name) const {
  if (status == nullptr) return;
  api_.ReleaseStatus(status);
  RefuseAttribute(name, "is missing or has the wrong type");
}

int64_t Node::Int(const char* name, int64_t lowest, int64_t highest) const {
  int64_t value = 0;
  CheckAttribute(api_.KernelInfoGetAttribute_int64(info_, name, &value), name);
  CheckRange(name, value, lowest, highest);
  return value;
}

std::vector<int64_t> Node::Ints(const char* name, size_t count, int64_t lowest,
                                int64_t highest) const {
  size_t size = 0;
  CheckAttribute(api_.KernelInfoGetAttributeArray_int64(info_, name, nullptr, &size), name);
  if (size != count) RefuseAttribute(name, "must hold " + std::to_string(count) + " values");
  std::vector<int64_t> values(size);
  CheckAttribute(api_.KernelInfoGetAttributeArray_int64(info_, name, values.data(), &size), name);
  for (const int64_t value : values) CheckRange(name, value, lowest, highest);
  return values;
}

float Node::PositiveFloat(const char* name) const {
  float value = 0;
  CheckAttribute(api_.KernelInfoGetAttribute_float(info_, name, &value), name);
  if (!std::isfinite(value) || value <= 0) RefuseAttribute(name, "must be positive and finite");
  return value;
}

std::vector<float> Node::Floats(const char* name) const {
  size_t size = 0;
  CheckAttribute(api_.KernelInfoGetAttributeArray_float(info_, name, nullptr, &size), name);
  std::vector<float> values(size);
  CheckAttribute(api_.KernelInfoGetAttributeArray_float(info_, name, values.data(), &size), name);
  return values;
}

std::string Node::String(const char* name, const char* otherwise) const {
  size_t size = 0;
  ort::Status* status = api_.KernelInfoGetAttribute_string(info_, name, nullptr, &size);
  if (status && otherwise) {
    api_.ReleaseStatus(status);
    return otherwise;
  }
  CheckAttribute(status, name);
  std::string text(size, '\0');
  CheckAttribute(api_.KernelInfoGetAttribute_string(info_, name, text.data(), &size), name);
  return text.c_str();
}

size_t Node::InputCount() const {
  size_t count = 0;
  Check(api_, api_.KernelInfo_GetInputCount(info_, &count));
  return count;
}

Tensor Node::Constant(size_t index, const char* role) const {
  int is_constant = 0;
  const ort::Value* value = nullptr;
  if (index < InputCount()) {
    Check(api_, api_.KernelInfoGetConstantInput_tensor(info_, index, &is_constant, &value));
  }
  if (!is_constant) throw std::invalid_argument(std::string(role) + " must be an initializer");
  return ReadTensor(api_, value);
}

Tensor Call::Input(size_t index) const {
  const ort::Value* value = nullptr;
  Check(api_, api_.KernelContext_GetInput(context_, index, &value));
  return ReadTensor(api_, value);
}

void* Call::Output(const Shape& shape, size_t index) const {
  const bool is_empty = ElementCount(shape) == 0;
  ort::Value* value = nullptr;
  Check(api_, api_.KernelContext_GetOutput(context_, index, shape.data(), shape.size(), &value));
  if (is_empty) return nullptr;
  void* bytes = nullptr;
  Check(api_, api_.GetTensorMutableData(value, &bytes));
  return bytes;
}

void Call::RunTasks(size_t count, const Task& task) const {
  if (count == 0) return;
  if (count == 1) return task(0);

  // An exception that left a pool thread would end the process, so it is carried back here.
  struct Work {
    const Task& task;
    std::mutex mutex;
    std::exception_ptr failure;
  } work{task, {}, {}};
  const auto run = [](void* opaque, size_t index) {
    Work& shared = *static_cast<Work*>(opaque);
    try {
      shared.task(index);
    } catch (...) {
      const std::lock_guard<std::mutex> lock(shared.mutex);
      shared.failure = std::current_exception();
    }
  };
  Check(api_, api_.KernelContext_ParallelFor(context_, run, count, 0, &work));
  if (work.failure) std::rethrow_exception(work.failure);
}

}  // namespace fusewright
