// Working memory that is allocated once for each thread, and not on every run.
#pragma once

#include <cstddef>

namespace fusewright {

// Lends the calling thread's buffers until it goes out of scope. Make it a local variable: scopes
// nest, as when an op's own thread joins in a ParallelFor, and each task there makes its own.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // Aligned to a cache line, and not cleared. Other threads may use it, but only this one may ask.
  template <typename T>
  T* Take(size_t count) {
    return static_cast<T*>(TakeBytes(count * sizeof(T)));
  }

 private:
  struct Stack;
  static Stack& OfThisThread();
  void* TakeBytes(size_t bytes);

  Stack& stack_;
  size_t lent_before_;
};

}  // namespace fusewright
