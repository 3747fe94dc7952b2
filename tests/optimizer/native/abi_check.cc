// Compiles only if runtime/abi.h agrees with ONNX Runtime's own header. .ci/check-ort-abi runs it.
#include <onnxruntime_c_api.h>

#include <type_traits>

#include "runtime/abi.h"

namespace ort = fusewright::ort;

// The runtime's name for one of our types.
template <typename T>
struct Real {
  using Type = T;
};
template <typename T>
using RealType = typename Real<T>::Type;
template <typename T>
struct Real<T*> {
  using Type = RealType<T>*;
};
template <typename T>
struct Real<const T> {
  using Type = const RealType<T>;
};
template <typename Result, typename... Parameters>
struct Real<Result(Parameters...)> {
  using Type = RealType<Result>(RealType<Parameters>...);
};

#define SAME_TYPE(ours, theirs) \
  template <>                   \
  struct Real<ort::ours> {      \
    using Type = theirs;        \
  }
SAME_TYPE(Status, OrtStatus);
SAME_TYPE(Domain, OrtCustomOpDomain);
SAME_TYPE(SessionOptions, OrtSessionOptions);
SAME_TYPE(KernelInfo, OrtKernelInfo);
SAME_TYPE(KernelContext, OrtKernelContext);
SAME_TYPE(Value, OrtValue);
SAME_TYPE(TensorInfo, OrtTensorTypeAndShapeInfo);
SAME_TYPE(CustomOp, OrtCustomOp);
SAME_TYPE(Slot, OrtApi);
SAME_TYPE(ErrorCode, OrtErrorCode);
SAME_TYPE(Type, ONNXTensorElementDataType);
SAME_TYPE(Presence, OrtCustomOpInputOutputCharacteristic);
SAME_TYPE(Memory, OrtMemType);

// Convertible, and not the same, as some of theirs are noexcept.
#define SAME_SIGNATURE(ours, theirs) \
  static_assert(std::is_convertible_v<decltype(theirs), RealType<decltype(ours)>>)

#define CHECK_FUNCTION(slot, name, ...)                                \
  static_assert(offsetof(OrtApi, name) == (slot) * sizeof(ort::Slot)); \
  SAME_SIGNATURE(ort::Api::name, OrtApi::name);
FUSEWRIGHT_ORT_FUNCTIONS(CHECK_FUNCTION)

static_assert(offsetof(OrtApiBase, GetApi) == offsetof(ort::ApiBase, GetApi));
SAME_SIGNATURE(ort::ApiBase::GetApi, OrtApiBase::GetApi);

#define CHECK_CALLBACK(name)                                                   \
  static_assert(offsetof(OrtCustomOp, name) == offsetof(ort::CustomOp, name)); \
  SAME_SIGNATURE(ort::CustomOp::name, OrtCustomOp::name)
CHECK_CALLBACK(version);
CHECK_CALLBACK(GetName);
CHECK_CALLBACK(GetExecutionProviderType);
CHECK_CALLBACK(GetInputType);
CHECK_CALLBACK(GetInputTypeCount);
CHECK_CALLBACK(GetOutputType);
CHECK_CALLBACK(GetOutputTypeCount);
CHECK_CALLBACK(KernelDestroy);
CHECK_CALLBACK(GetInputCharacteristic);
CHECK_CALLBACK(GetOutputCharacteristic);
CHECK_CALLBACK(GetInputMemoryType);
CHECK_CALLBACK(CreateKernelV2);
CHECK_CALLBACK(KernelComputeV2);
// The runtime reads every field of version 17, so ours must end where those do.
static_assert(offsetof(OrtCustomOp, GetEndVersion) + sizeof(ort::Slot) == sizeof(ort::CustomOp));

#define CHECK_VALUE(ours, theirs) \
  static_assert(static_cast<int>(ort::ours) == (theirs) && sizeof(ort::ours) == sizeof(theirs))
CHECK_VALUE(ErrorCode::kFail, ORT_FAIL);
CHECK_VALUE(ErrorCode::kInvalidArgument, ORT_INVALID_ARGUMENT);
CHECK_VALUE(Type::kAny, ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED);
CHECK_VALUE(Type::kFloat, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
CHECK_VALUE(Type::kUint8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8);
CHECK_VALUE(Type::kInt8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8);
CHECK_VALUE(Type::kInt32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32);
CHECK_VALUE(Presence::kRequired, INPUT_OUTPUT_REQUIRED);
CHECK_VALUE(Presence::kOptional, INPUT_OUTPUT_OPTIONAL);
CHECK_VALUE(Memory::kDefault, OrtMemTypeDefault);
