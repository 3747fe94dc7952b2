// Random nodes: each starts out sound, and most are then damaged in a few places.
#pragma once

#include "host.h"

namespace fusewright::fuzz {

// The same on every machine. Throws for an op that it has no sound node of.
Case MakeCase(const ort::CustomOp* op, uint64_t seed);

}  // namespace fusewright::fuzz
