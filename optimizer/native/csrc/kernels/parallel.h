#pragma once

#include <cstddef>
#include <functional>

namespace fusewright {

using Task = std::function<void(size_t)>;
// Runs task(0) to task(count - 1), in any order and on any threads.
using ParallelFor = std::function<void(size_t count, const Task& task)>;

}  // namespace fusewright
