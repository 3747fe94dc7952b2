// The library's entry points, and the list of its ops.
#include <memory>
#include <new>
#include <vector>

#include "kernels/dispatch.h"
#include "ops/ops.h"
#include "runtime/node.h"

namespace fusewright {
namespace {

using ort::Type;

constexpr char kDomain[] = "ai.fusewright";
// The newest `abi` attribute that this library knows. It runs every older one too.
constexpr int64_t kAbiVersion = 2;
// A model has a fallback for each list of steps, and each needs a name of its own: Int8Conv, then
// Int8Conv_2 and so on. All of them are the same kernel. As MAX_VARIANTS in ops.py.
// The runtime spends some 0.1 ms on each name whenever a session opens.
constexpr int kMaxVariants = 12;

struct Op {
  std::string name;
  std::vector<Type> inputs;
  size_t required_inputs;
  Type output;
  std::unique_ptr<Kernel> (*make)(const Node&);
  int variants = 1;
};

std::vector<Op> Ops() {
  constexpr Type kLevels = Type::kUint8, kFloat = Type::kFloat, kWeights = Type::kInt8;
  // Each of these ends in the scale, the bias, and the optional second tensor of a step.
  const std::vector int8{kLevels, kWeights, kFloat, kFloat, Type::kAny};
  const std::vector float32{kFloat, kFloat, kFloat, kFloat, Type::kAny};
  const std::vector dynamic{kFloat, kWeights, kFloat, kFloat, kFloat, kFloat, Type::kAny};
  const std::vector elementwise{Type::kAny, kFloat, kFloat, Type::kAny};
  return {
      {"Int8Conv", int8, 4, kLevels, MakeConv, kMaxVariants},
      {"Int8ConvToFloat", int8, 4, kFloat, MakeConv, kMaxVariants},
      {"Float32Conv", float32, 4, kLevels, MakeConv, kMaxVariants},
      {"Float32ConvToFloat", float32, 4, kFloat, MakeConv, kMaxVariants},
      {"Int8MatMul", int8, 4, kLevels, MakeMatMul, kMaxVariants},
      {"Int8MatMulToFloat", int8, 4, kFloat, MakeMatMul, kMaxVariants},
      {"DynamicMatMul", dynamic, 6, kLevels, MakeDynamicMatMul, kMaxVariants},
      {"DynamicMatMulToFloat", dynamic, 6, kFloat, MakeDynamicMatMul, kMaxVariants},
      {"Elementwise", elementwise, 3, kLevels, MakeElementwise, kMaxVariants},
      {"ElementwiseToFloat", elementwise, 3, kFloat, MakeElementwise, kMaxVariants},
      {"Int8MaxPool", {kLevels}, 1, kLevels, MakeMaxPool},
      {"Int8AveragePool", {kLevels}, 1, kLevels, MakeAveragePool},
      {"Int8GlobalAveragePool", {kLevels}, 1, kLevels, MakeGlobalAveragePool},
      {"Float32GlobalAveragePoolToFloat", {kFloat}, 1, kFloat, MakeGlobalAveragePool},
      {"RepeatPixels", {kLevels}, 1, kLevels, MakeRepeatPixels},
      {"RepeatPixelsToFloat", {kFloat}, 1, kFloat, MakeRepeatPixels},
      {"QuantizeToChannelsLast", {kFloat}, 1, kLevels, MakeQuantizeToChannelsLast},
      {"LayerNormToFloat", {kFloat, kFloat, kFloat}, 3, kFloat, MakeLayerNorm},
      {"AttentionToFloat", {kFloat, kFloat, kFloat, kFloat}, 3, kFloat, MakeAttention, 2},
      // A layer without its epilogue, for verification. No delivered model holds these.
      {"Int8ConvSums", {kLevels, kWeights}, 2, Type::kInt32, MakeConv},
      {"Int8MatMulSums", {kLevels, kWeights}, 2, Type::kInt32, MakeMatMul},
      {"DynamicMatMulSums", {kFloat, kWeights, kFloat, kFloat}, 4, Type::kInt32, MakeDynamicMatMul},
  };
}

// No exception may cross into the runtime.
template <typename Action>
ort::Status* StatusOf(const ort::Api& api, const char* subject, Action action) {
  const auto failure = [&](ort::ErrorCode code, const char* problem) {
    return api.CreateStatus(code, (std::string(subject) + ": " + problem).c_str());
  };
  try {
    action();
    return nullptr;
  } catch (const std::invalid_argument& error) {
    return failure(ort::ErrorCode::kInvalidArgument, error.what());
  } catch (const std::bad_alloc&) {
    return failure(ort::ErrorCode::kFail, "out of memory; run it on smaller inputs");
  } catch (const std::exception& error) {
    return failure(ort::ErrorCode::kFail, error.what());
  }
}

void CheckAbi(const Node& node) {
  const int64_t abi = node.Int("abi", 1, INT64_MAX);
  if (abi <= kAbiVersion) return;
  throw std::invalid_argument("the model needs ABI version " + std::to_string(abi) +
                              ", and this library ends at " + std::to_string(kAbiVersion) +
                              "; load the library that was delivered with the model");
}

// An op in the form that the runtime calls.
class Registration : public ort::CustomOp {
 public:
  Registration(const ort::Api& api, Op op) : ort::CustomOp{}, api_(api), op_(std::move(op)) {
    version = ort::kApiVersion;
    GetName = [](const CustomOp* self) { return Of(self).op_.name.c_str(); };
    GetExecutionProviderType = [](const CustomOp*) { return "CPUExecutionProvider"; };
    GetInputTypeCount = [](const CustomOp* self) { return Of(self).op_.inputs.size(); };
    GetInputType = [](const CustomOp* self, size_t index) { return Of(self).op_.inputs[index]; };
    GetInputCharacteristic = [](const CustomOp* self, size_t index) {
      return index < Of(self).op_.required_inputs ? ort::Presence::kRequired
                                                  : ort::Presence::kOptional;
    };
    GetInputMemoryType = [](const CustomOp*, size_t) { return ort::Memory::kDefault; };
    GetOutputTypeCount = [](const CustomOp*) { return size_t{1}; };
    GetOutputType = [](const CustomOp* self, size_t) { return Of(self).op_.output; };
    GetOutputCharacteristic = [](const CustomOp*, size_t) { return ort::Presence::kRequired; };
    CreateKernelV2 = Create;
    KernelComputeV2 = Compute;
    KernelDestroy = [](void* instance) { delete static_cast<Instance*>(instance); };
  }

 private:
  struct Instance {
    const Registration& owner;
    std::unique_ptr<Kernel> kernel;
  };

  static const Registration& Of(const CustomOp* op) {
    return *static_cast<const Registration*>(op);
  }

  static ort::Status* Create(const CustomOp* op, const ort::Slot*, const ort::KernelInfo* info,
                             void** instance) {
    const Registration& self = Of(op);
    *instance = nullptr;
    return StatusOf(self.api_, self.op_.name.c_str(), [&] {
      const Node node(self.api_, info, self.op_.output);
      CheckAbi(node);
      *instance = new Instance{self, self.op_.make(node)};
    });
  }

  static ort::Status* Compute(void* opaque, ort::KernelContext* context) {
    const Instance& instance = *static_cast<Instance*>(opaque);
    const Registration& self = instance.owner;
    return StatusOf(self.api_, self.op_.name.c_str(),
                    [&] { instance.kernel->Run(Call(self.api_, context)); });
  }

  const ort::Api api_;
  const Op op_;
};

// Never freed: sessions point into it, and may outlive this library's static destructors.
ort::Domain* CreateDomain(const ort::Api& api) {
  ort::Domain* domain = nullptr;
  Check(api, api.CreateCustomOpDomain(kDomain, &domain));
  for (const Op& op : Ops()) {
    for (int number = 1; number <= op.variants; ++number) {
      Op variant = op;
      if (number > 1) variant.name += "_" + std::to_string(number);
      Check(api, api.CustomOpDomain_Add(domain, new Registration(api, std::move(variant))));
    }
  }
  return domain;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] ort::Status* RegisterCustomOps(
    ort::SessionOptions* options, const ort::ApiBase* base) {
  const ort::Slot* table = base->GetApi(ort::kApiVersion);
  if (table == nullptr) {
    const auto create_status =
        reinterpret_cast<decltype(ort::Api::CreateStatus)>(base->GetApi(1)[0]);
    return create_status(ort::ErrorCode::kFail,
                         "Fusewright's kernels need ONNX Runtime 1.17 or later");
  }
  const ort::Api api(table);
  return StatusOf(api, kDomain, [&] {
    static ort::Domain* const domain = CreateDomain(api);
    Check(api, api.AddCustomOpDomain(options, domain));
  });
}

// The instruction set that a session opened now would use, or null if the forced one is unusable.
extern "C" [[gnu::visibility("default")]] const char* FusewrightInstructionSet() {
  try {
    return SelectInstructionSet().name;
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace fusewright
