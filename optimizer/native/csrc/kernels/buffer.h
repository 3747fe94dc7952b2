#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

namespace fusewright {

struct alignas(64) CacheLine {
  uint8_t bytes[64];
};

// Aligned, so that no vector load straddles two cache lines.
using Buffer = std::vector<CacheLine>;

template <typename T>
struct LineAllocator : std::allocator<T> {
  template <typename Other>
  struct rebind {
    using other = LineAllocator<Other>;
  };

  T* allocate(size_t count) { return static_cast<T*>(operator new(count * sizeof(T), kLine)); }
  void deallocate(T* memory, size_t) { operator delete(memory, kLine); }

  static constexpr std::align_val_t kLine{alignof(CacheLine)};
};

// The same for values of any type.
template <typename T>
using Aligned = std::vector<T, LineAllocator<T>>;

constexpr size_t DivideUp(size_t count, size_t unit) { return (count + unit - 1) / unit; }
constexpr size_t RoundUp(size_t count, size_t unit) { return DivideUp(count, unit) * unit; }

// At least so many bytes, in an odd number of cache lines. Rows that lie so far apart do not fight
// over one set of the cache.
constexpr size_t OddLines(size_t bytes) {
  return (DivideUp(bytes, sizeof(CacheLine)) | 1) * sizeof(CacheLine);
}

// Adds zeroed room, and returns where it starts.
inline void* Extend(Buffer& buffer, size_t bytes) {
  const size_t start = buffer.size();
  buffer.resize(start + DivideUp(bytes, sizeof(CacheLine)));
  return buffer.data() + start;
}

// Scratch memory, which only ever grows. What it held is kept unless it does.
template <typename T>
T* Reserve(Buffer& buffer, size_t count) {
  const size_t lines = DivideUp(count * sizeof(T), sizeof(CacheLine));
  if (buffer.size() < lines) buffer = Buffer(lines);
  return reinterpret_cast<T*>(buffer.data());
}

}  // namespace fusewright
