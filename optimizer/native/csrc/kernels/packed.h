// Where packed weights live while a session is open.
//
// Layers lie one after another in the order in which they were made, which is mostly that in which
// they run. So a kernel that prefetches past its own weights fetches those of the next layer. The
// memory is in huge pages where the system grants them, since every run reads all of it once.
#pragma once

#include <memory>

#include "kernels/buffer.h"

namespace fusewright {

class Packed {
 public:
  Packed() = default;
  explicit Packed(const Buffer& lines);

  const CacheLine& operator[](size_t line) const { return lines_.get()[line]; }

 private:
  std::shared_ptr<CacheLine> lines_;  // It keeps its whole slab alive.
};

}  // namespace fusewright
