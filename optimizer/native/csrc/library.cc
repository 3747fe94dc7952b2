// The entry point that Python calls. ONNX Runtime's is in runtime/registry.cc.
#include <exception>

#include "kernels/dispatch.h"
#include "runtime/abi.h"

// The instruction set that a session opened now would use, or null if the forced one is unusable.
FUSEWRIGHT_EXPORT const char* FusewrightInstructionSet() {
  try {
    return fusewright::SelectInstructionSet().name;
  } catch (const std::exception&) {
    return nullptr;
  }
}
