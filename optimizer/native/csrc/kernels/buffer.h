#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace fusewright {

struct alignas(64) CacheLine {
  uint8_t bytes[64];
};

// Aligned, so that no vector load straddles two cache lines.
using Buffer = std::vector<CacheLine>;

constexpr size_t DivideUp(size_t count, size_t unit) { return (count + unit - 1) / unit; }
constexpr size_t RoundUp(size_t count, size_t unit) { return DivideUp(count, unit) * unit; }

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
