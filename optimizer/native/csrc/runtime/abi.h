// The few parts of ONNX Runtime's C API that we call, so that a build needs no header of theirs.
// The API is an append-only table of function pointers; .ci/check-ort-abi checks our slots.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef _WIN32
#define FUSEWRIGHT_EXPORT extern "C" __declspec(dllexport)
#else
#define FUSEWRIGHT_EXPORT extern "C" [[gnu::visibility("default")]]
#endif

namespace fusewright::ort {

inline constexpr uint32_t kApiVersion = 17;

struct Status;
struct SessionOptions;
struct Domain;
struct KernelInfo;
struct KernelContext;
struct Value;
struct TensorInfo;
struct CustomOp;

enum class ErrorCode : int { kFail = 1, kInvalidArgument = 2 };
enum class Type : int { kAny = 0, kFloat = 1, kUint8 = 2, kInt8 = 3, kInt32 = 6 };
enum class Presence : int { kRequired = 0, kOptional = 1 };
enum class Memory : int { kDefault = 0 };

// X(slot, name, result, parameters...)
#define FUSEWRIGHT_ORT_FUNCTIONS(X)                                                                \
  X(0, CreateStatus, Status*, ErrorCode, const char*)                                              \
  X(2, GetErrorMessage, const char*, const Status*)                                                \
  X(26, CreateCustomOpDomain, Status*, const char*, Domain**)                                      \
  X(27, CustomOpDomain_Add, Status*, Domain*, const CustomOp*)                                     \
  X(28, AddCustomOpDomain, Status*, SessionOptions*, Domain*)                                      \
  X(51, GetTensorMutableData, Status*, Value*, void**)                                             \
  X(60, GetTensorElementType, Status*, const TensorInfo*, Type*)                                   \
  X(61, GetDimensionsCount, Status*, const TensorInfo*, size_t*)                                   \
  X(62, GetDimensions, Status*, const TensorInfo*, int64_t*, size_t)                               \
  X(65, GetTensorTypeAndShape, Status*, const Value*, TensorInfo**)                                \
  X(85, KernelInfoGetAttribute_float, Status*, const KernelInfo*, const char*, float*)             \
  X(86, KernelInfoGetAttribute_int64, Status*, const KernelInfo*, const char*, int64_t*)           \
  X(87, KernelInfoGetAttribute_string, Status*, const KernelInfo*, const char*, char*, size_t*)    \
  X(90, KernelContext_GetInput, Status*, const KernelContext*, size_t, const Value**)              \
  X(91, KernelContext_GetOutput, Status*, KernelContext*, size_t, const int64_t*, size_t, Value**) \
  X(93, ReleaseStatus, void, Status*)                                                              \
  X(99, ReleaseTensorTypeAndShapeInfo, void, TensorInfo*)                                          \
  X(162, KernelInfoGetAttributeArray_float, Status*, const KernelInfo*, const char*, float*,       \
    size_t*)                                                                                       \
  X(163, KernelInfoGetAttributeArray_int64, Status*, const KernelInfo*, const char*, int64_t*,     \
    size_t*)                                                                                       \
  X(230, KernelInfo_GetInputCount, Status*, const KernelInfo*, size_t*)                            \
  X(249, KernelInfoGetConstantInput_tensor, Status*, const KernelInfo*, size_t, int*,              \
    const Value**)                                                                                 \
  X(274, KernelContext_ParallelFor, Status*, const KernelContext*, void (*)(void*, size_t),        \
    size_t, size_t, void*)

using Slot = void (*)();

struct Api {
  explicit Api(const Slot* slots) : table(slots) {}

  const Slot* table;
#define FUSEWRIGHT_BIND(slot, name, result, ...) \
  result (*name)(__VA_ARGS__) = reinterpret_cast<result (*)(__VA_ARGS__)>(table[slot]);
  FUSEWRIGHT_ORT_FUNCTIONS(FUSEWRIGHT_BIND)
#undef FUSEWRIGHT_BIND
};

struct ApiBase {
  const Slot* (*GetApi)(uint32_t version);
};

struct CustomOp {
  uint32_t version;
  Slot CreateKernel;
  const char* (*GetName)(const CustomOp*);
  const char* (*GetExecutionProviderType)(const CustomOp*);
  Type (*GetInputType)(const CustomOp*, size_t);
  size_t (*GetInputTypeCount)(const CustomOp*);
  Type (*GetOutputType)(const CustomOp*, size_t);
  size_t (*GetOutputTypeCount)(const CustomOp*);
  Slot KernelCompute;
  void (*KernelDestroy)(void*);
  Presence (*GetInputCharacteristic)(const CustomOp*, size_t);
  Presence (*GetOutputCharacteristic)(const CustomOp*, size_t);
  Memory (*GetInputMemoryType)(const CustomOp*, size_t);
  Slot GetVariadicInputMinArity;
  Slot GetVariadicInputHomogeneity;
  Slot GetVariadicOutputMinArity;
  Slot GetVariadicOutputHomogeneity;
  Status* (*CreateKernelV2)(const CustomOp*, const Slot*, const KernelInfo*, void**);
  Status* (*KernelComputeV2)(void*, KernelContext*);
  Slot InferOutputShapeFn;
  Slot GetStartVersion;
  Slot GetEndVersion;
};

}  // namespace fusewright::ort
