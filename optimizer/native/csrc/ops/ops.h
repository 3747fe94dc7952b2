// The ops' kernels. What each must compute is defined in ../../bodies/.
#pragma once

#include <memory>

#include "kernels/parallel.h"
#include "runtime/node.h"

namespace fusewright {

std::unique_ptr<Kernel> MakeConv(const Node& node);
std::unique_ptr<Kernel> MakeMatMul(const Node& node);
std::unique_ptr<Kernel> MakeDynamicMatMul(const Node& node);
std::unique_ptr<Kernel> MakeElementwise(const Node& node);
std::unique_ptr<Kernel> MakeLayerNorm(const Node& node);
std::unique_ptr<Kernel> MakeAttention(const Node& node);
std::unique_ptr<Kernel> MakeRepeatPixels(const Node& node);
std::unique_ptr<Kernel> MakeMaxPool(const Node& node);
std::unique_ptr<Kernel> MakeAveragePool(const Node& node);
std::unique_ptr<Kernel> MakeGlobalAveragePool(const Node& node);
std::unique_ptr<Kernel> MakeQuantizeToChannelsLast(const Node& node);

inline ParallelFor PoolOf(const Call& call) {
  return [&call](size_t count, const Task& task) { call.ParallelFor(count, task); };
}

}  // namespace fusewright
