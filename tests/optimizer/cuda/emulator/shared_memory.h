// A block's shared memory, with a record of who touched each chunk since the last barrier. That
// finds a race whichever thread the emulator happens to run first.
#pragma once

#include <array>
#include <vector>

namespace emulator {

class SharedMemory {
 public:
  using Chunk = std::array<unsigned, 4>;

  explicit SharedMemory(unsigned threads) : groups_(threads) {}

  unsigned Declare(unsigned bytes);
  void Store(unsigned address, const Chunk& chunk);
  // For a whole warp, so even the thread that wrote the chunk must have passed a barrier.
  const Chunk& Read(unsigned address);

  // A copy lands as late as PTX allows: at the first barrier after its thread has waited for it.
  void StartCopy(unsigned thread, unsigned address, const Chunk& chunk);
  void CommitCopies(unsigned thread) { ++groups_[thread].committed; }
  void AwaitCopies(unsigned thread, int groups);

  void PassBarrier();
  void CheckNothingUnderWay() const;

 private:
  static constexpr int kNobody = -1;

  struct Cell {
    Chunk chunk{};
    int written_after = -1, read_after = -1;  // A count of barriers.
    int copier = kNobody, group = 0;          // Of a copy that is under way.
  };
  struct Groups {
    int committed = 0, awaited = 0;
  };

  Cell& CellAt(unsigned address);

  std::vector<Cell> cells_;
  std::vector<Groups> groups_;
  int barriers_ = 0;
};

}  // namespace emulator
