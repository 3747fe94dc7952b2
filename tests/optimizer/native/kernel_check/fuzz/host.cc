#include "host.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <sstream>

extern "C" fusewright::ort::Status* RegisterCustomOps(fusewright::ort::SessionOptions*,
                                                      const fusewright::ort::ApiBase*);

namespace fusewright::ort {

struct Status {
  std::string message;
};
struct KernelInfo {
  const fuzz::Case& node;
};
struct KernelContext {
  const fuzz::Case& node;
  std::vector<fuzz::Tensor> outputs;
};

}  // namespace fusewright::ort

namespace fusewright::fuzz {
namespace {

using namespace ort;

// Never freed, as the ops are not.
auto& registered = *new std::map<std::string, const CustomOp*>;

// A Value and a TensorInfo are both a Tensor.
Tensor& TensorOf(const void* handle) { return *static_cast<Tensor*>(const_cast<void*>(handle)); }

const Value* InputOf(const Case& node, size_t index) {
  const bool is_given = index < node.inputs.size() && node.inputs[index];
  return is_given ? reinterpret_cast<const Value*>(&*node.inputs[index]) : nullptr;
}

template <typename T>
Status* Give(T* place, T value) {
  *place = value;
  return nullptr;
}

template <typename T>
const T* Find(const KernelInfo* info, const char* name) {
  const auto found = info->node.attributes.find(name);
  return found == info->node.attributes.end() ? nullptr : std::get_if<T>(&found->second);
}

template <typename T>
Status* GiveNumber(const KernelInfo* info, const char* name, T* place) {
  const T* value = Find<T>(info, name);
  return value ? Give(place, *value) : new Status{"no such attribute"};
}

// Without a place, the caller asks for the size. A string's counts its terminator.
template <typename List, typename T>
Status* GiveList(const KernelInfo* info, const char* name, T* place, size_t* size) {
  const List* list = Find<List>(info, name);
  if (!list) return new Status{"no such attribute"};
  *size = list->size() + std::is_same_v<List, std::string>;
  if (place) std::copy_n(list->data(), *size, place);
  return nullptr;
}

// The runtime's functions, under the names that runtime/abi.h gives them.
namespace api {

Status* CreateStatus(ErrorCode, const char* message) { return new Status{message}; }
const char* GetErrorMessage(const Status* status) { return status->message.c_str(); }
void ReleaseStatus(Status* status) { delete status; }

Status* CreateCustomOpDomain(const char*, Domain**) { return nullptr; }
Status* AddCustomOpDomain(SessionOptions*, Domain*) { return nullptr; }
Status* CustomOpDomain_Add(Domain*, const CustomOp* op) {
  return Give(&registered[op->GetName(op)], op);
}

Status* GetTensorTypeAndShape(const Value* value, TensorInfo** info) {
  return Give(info, reinterpret_cast<TensorInfo*>(&TensorOf(value)));
}
void ReleaseTensorTypeAndShapeInfo(TensorInfo*) {}
Status* GetTensorMutableData(Value* value, void** bytes) {
  return Give<void*>(bytes, TensorOf(value).bytes.data());
}
Status* GetTensorElementType(const TensorInfo* info, Type* type) {
  return Give(type, TensorOf(info).type);
}
Status* GetDimensionsCount(const TensorInfo* info, size_t* rank) {
  return Give(rank, TensorOf(info).shape.size());
}
Status* GetDimensions(const TensorInfo* info, int64_t* sizes, size_t rank) {
  std::copy_n(TensorOf(info).shape.begin(), rank, sizes);
  return nullptr;
}

constexpr auto KernelInfoGetAttribute_float = GiveNumber<float>;
constexpr auto KernelInfoGetAttribute_int64 = GiveNumber<int64_t>;
constexpr auto KernelInfoGetAttribute_string = GiveList<std::string, char>;
constexpr auto KernelInfoGetAttributeArray_float = GiveList<std::vector<float>, float>;
constexpr auto KernelInfoGetAttributeArray_int64 = GiveList<Ints, int64_t>;
Status* KernelInfo_GetInputCount(const KernelInfo* info, size_t* count) {
  return Give(count, info->node.inputs.size());
}
Status* KernelInfoGetConstantInput_tensor(const KernelInfo* info, size_t index, int* is_constant,
                                          const Value** value) {
  *value = InputOf(info->node, index);
  return Give<int>(is_constant, *value && TensorOf(*value).is_constant);
}

Status* KernelContext_GetInput(const KernelContext* context, size_t index, const Value** value) {
  return Give(value, InputOf(context->node, index));
}
Status* KernelContext_GetOutput(KernelContext* context, size_t index, const int64_t* sizes,
                                size_t rank, Value** value) {
  Tensor& output = context->outputs.at(index);
  output.shape.assign(sizes, sizes + rank);
  if (!Allocate(output)) return new Status{"the output is too large for the host"};
  return Give(value, reinterpret_cast<Value*>(&output));
}
Status* KernelContext_ParallelFor(const KernelContext*, void (*task)(void*, size_t), size_t count,
                                  size_t, void* data) {
  for (size_t index = 0; index < count; ++index) task(data, index);
  return nullptr;
}

}  // namespace api

const Slot* GetApi(uint32_t) {
  static Slot table[512];
#define FUSEWRIGHT_OFFER(slot, name, result, ...) \
  table[slot] = reinterpret_cast<Slot>(static_cast<result (*)(__VA_ARGS__)>(api::name));
  FUSEWRIGHT_ORT_FUNCTIONS(FUSEWRIGHT_OFFER)
#undef FUSEWRIGHT_OFFER
  return table;
}

template <typename T>
void Print(std::ostream& text, const T& value) {
  text << value;
}

template <typename T>
void Print(std::ostream& text, const std::vector<T>& values) {
  text << "[ ";
  for (const T value : values) text << value << " ";
  text << "]";
}

}  // namespace

bool Allocate(Tensor& tensor) {
  double count = 1;
  for (const int64_t size : tensor.shape) {
    if (size < 0) return false;
    count *= size;
  }
  if (count > kMaxElements) return false;
  const size_t size = tensor.type == Type::kUint8 || tensor.type == Type::kInt8 ? 1 : 4;
  tensor.bytes = std::vector<uint8_t>(static_cast<size_t>(count) * size);
  return true;
}

std::string Describe(const Case& node) {
  std::ostringstream text;
  text << node.op->GetName(node.op);
  for (const auto& [name, attribute] : node.attributes) {
    text << "\n  " << name << " = ";
    std::visit([&](const auto& value) { Print(text, value); }, attribute);
  }
  for (const auto& input : node.inputs) {
    text << "\n  input of type " << (input ? static_cast<int>(input->type) : 0) << " ";
    if (input) Print(text, input->shape);
  }
  return text.str();
}

std::map<std::string, const CustomOp*> LoadOps() {
  const ApiBase base{GetApi};
  delete RegisterCustomOps(nullptr, &base);
  return registered;
}

std::optional<std::string> Run(const Case& node) {
  const CustomOp* op = node.op;
  const KernelInfo info{node};
  void* kernel = nullptr;
  std::unique_ptr<Status> status(op->CreateKernelV2(op, nullptr, &info, &kernel));
  if (!status) {
    KernelContext context{node, {}};
    for (size_t index = 0; index < op->GetOutputTypeCount(op); ++index) {
      context.outputs.push_back({op->GetOutputType(op, index), {}});
    }
    status.reset(op->KernelComputeV2(kernel, &context));
    op->KernelDestroy(kernel);
  }
  return status ? std::optional(status->message) : std::nullopt;
}

}  // namespace fusewright::fuzz
