// Offers the registered ops to ONNX Runtime.
#include "runtime/registry.h"

#include <new>

#ifdef _WIN32
#include <windows.h>
#endif

namespace fusewright {
namespace {

constexpr char kDomain[] = "ai.fusewright";
// The newest `abi` attribute that this library knows. It runs every older one too.
constexpr int64_t kAbiVersion = 2;

std::vector<Op>& Ops() {
  static std::vector<Op> ops;
  return ops;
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
      const Op& own = Of(self).op_;
      const bool is_required = index + own.optional_inputs < own.inputs.size();
      return is_required ? ort::Presence::kRequired : ort::Presence::kOptional;
    };
    GetInputMemoryType = [](const CustomOp*, size_t) { return ort::Memory::kDefault; };
    GetOutputTypeCount = [](const CustomOp* self) { return Of(self).op_.outputs.size(); };
    GetOutputType = [](const CustomOp* self, size_t index) { return Of(self).op_.outputs[index]; };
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
      const Node node(self.api_, info, self.op_.outputs[0]);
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
#ifdef _WIN32
  // Never unloaded either. On Linux the linker says so, and on macOS thread-local memory does.
  HMODULE self;
  GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     kDomain, &self);
#endif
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

Registered::Registered(std::initializer_list<Op> ops) { Ops().insert(Ops().end(), ops); }

FUSEWRIGHT_EXPORT ort::Status* RegisterCustomOps(ort::SessionOptions* options,
                                                 const ort::ApiBase* base) {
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

}  // namespace fusewright
