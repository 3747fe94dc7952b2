// Buffers that end at a page which cannot be touched, so that one byte too many is a crash.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fusewright::check {

// Starts out filled with a pattern. Fails the check if what lies before it gets written.
class GuardedBytes {
 public:
  explicit GuardedBytes(size_t size);
  GuardedBytes(GuardedBytes&& other) noexcept;
  ~GuardedBytes();

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

  template <typename T>
  T* As() const {
    return reinterpret_cast<T*>(data_);
  }

  bool operator==(const GuardedBytes& other) const;

 private:
  uint8_t *mapping_, *data_;
  size_t size_, mapped_;
};

// `count` values, each from make().
template <typename T, typename Make>
GuardedBytes Guarded(size_t count, Make make) {
  GuardedBytes bytes(count * sizeof(T));
  for (size_t i = 0; i < count; ++i) bytes.As<T>()[i] = make();
  return bytes;
}

}  // namespace fusewright::check
