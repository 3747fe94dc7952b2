#include "guarded.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "harness.h"

namespace fusewright::check {
namespace {

// As a float it is NaN, which spreads to any result that uses it.
constexpr uint8_t kPattern = 0xff;

}  // namespace

GuardedBytes::GuardedBytes(size_t size) : size_(size) {
  const size_t page = sysconf(_SC_PAGESIZE), usable = RoundUp(size + 1, page);
  mapped_ = usable + 2 * page;
  void* mapping = mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Expect(mapping != MAP_FAILED, "no memory for a buffer");
  mapping_ = static_cast<uint8_t*>(mapping);
  Expect(mprotect(mapping_ + page, usable, PROT_READ | PROT_WRITE) == 0, "no memory for a buffer");
  std::memset(mapping_ + page, kPattern, usable);
  data_ = mapping_ + page + usable - size;
}

GuardedBytes::GuardedBytes(GuardedBytes&& other) noexcept
    : mapping_(std::exchange(other.mapping_, nullptr)),
      data_(other.data_),
      size_(other.size_),
      mapped_(other.mapped_) {}

GuardedBytes::~GuardedBytes() {
  if (!mapping_) return;
  const uint8_t* first = mapping_ + sysconf(_SC_PAGESIZE);
  Expect(*first == kPattern && std::memcmp(first, first + 1, data_ - first - 1) == 0,
         "written before the start of a buffer");
  munmap(mapping_, mapped_);
}

bool GuardedBytes::operator==(const GuardedBytes& other) const {
  return size_ == other.size_ && std::memcmp(data_, other.data_, size_) == 0;
}

}  // namespace fusewright::check
