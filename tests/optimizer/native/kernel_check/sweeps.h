#pragma once

#include "harness.h"

namespace fusewright::check {

using Sweep = void(const Sets& sets);

Sweep SweepProducts, SweepWinograd, SweepDepthwise, SweepEpilogues, SweepQuantizing,
    SweepNormalizing, SweepPooling, SweepRecurrence, SweepAttention;
Sweep SweepBlockLayers, SweepRmsNorm, SweepCachedAttention;

}  // namespace fusewright::check
