#include "kernels/packed.h"

#include <algorithm>
#include <new>

// Only Linux gives huge pages unasked. Within a slab, ASan would miss an overrun.
#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__)
#define FUSEWRIGHT_HAS_SLABS
#include <sys/mman.h>
#endif

namespace fusewright {
namespace {

#ifdef FUSEWRIGHT_HAS_SLABS
constexpr size_t kHugePage = 2 << 20;
// A slab is freed with its last layer, so this bounds what a closed session can leave behind.
constexpr size_t kSlabBytes = 8 * kHugePage;

class Slab {
 public:
  explicit Slab(size_t bytes)
      : size_(bytes + kHugePage),
        mapping_(mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0)),
        next_(RoundUp(reinterpret_cast<uintptr_t>(mapping_), kHugePage)),
        end_(next_ + bytes) {
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
    madvise(reinterpret_cast<void*>(next_), bytes, MADV_HUGEPAGE);  // A refusal only costs speed.
  }
  ~Slab() { munmap(mapping_, size_); }
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;

  bool HasRoom(size_t bytes) const { return bytes <= end_ - next_; }
  CacheLine* Take(size_t bytes) { return reinterpret_cast<CacheLine*>((next_ += bytes) - bytes); }

 private:
  size_t size_;
  void* mapping_;
  uintptr_t next_, end_;
};

std::shared_ptr<CacheLine> Allocate(size_t bytes) {
  // A session makes its kernels on one thread, so sessions that open at once do not interleave.
  thread_local std::weak_ptr<Slab> current;
  std::shared_ptr<Slab> slab = current.lock();
  if (!slab || !slab->HasRoom(bytes)) {
    current = slab = std::make_shared<Slab>(std::max(bytes, kSlabBytes));
  }
  return {slab, slab->Take(bytes)};
}
#else
std::shared_ptr<CacheLine> Allocate(size_t bytes) {
  return {new CacheLine[bytes / sizeof(CacheLine)], std::default_delete<CacheLine[]>()};
}
#endif

}  // namespace

Packed::Packed(const Buffer& lines) : lines_(Allocate(lines.size() * sizeof(CacheLine))) {
  std::copy(lines.begin(), lines.end(), lines_.get());
}

}  // namespace fusewright
