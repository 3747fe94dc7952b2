#include "shared_memory.h"

#include <algorithm>

#include "block.h"

namespace emulator {
namespace {

// Not 0, so that an address that leaves it out is caught.
constexpr unsigned kStart = 1024;
constexpr unsigned kMostBytes = 48 * 1024, kChunkBytes = sizeof(SharedMemory::Chunk);

}  // namespace

unsigned SharedMemory::Declare(unsigned bytes) {
  if (bytes > kMostBytes) Fail("more static shared memory than CUDA allows");
  cells_.resize(bytes / kChunkBytes);
  return kStart;
}

SharedMemory::Cell& SharedMemory::CellAt(unsigned address) {
  if (address % kChunkBytes) Fail("misaligned access to shared memory");
  const unsigned index = (address - kStart) / kChunkBytes;
  if (index >= cells_.size()) Fail("access to shared memory out of bounds");
  if (cells_[index].copier != kNobody) Fail("race: no wait and barrier between a copy and its use");
  return cells_[index];
}

void SharedMemory::Store(unsigned address, const Chunk& chunk) {
  Cell& cell = CellAt(address);
  if (cell.read_after == barriers_) Fail("race: no barrier between a read and a write");
  if (cell.written_after == barriers_) Fail("race: no barrier between two writes");
  cell.chunk = chunk;
  cell.written_after = barriers_;
}

const SharedMemory::Chunk& SharedMemory::Read(unsigned address) {
  Cell& cell = CellAt(address);
  if (cell.written_after < 0) Fail("race: a read of shared memory that nothing has written yet");
  if (cell.written_after == barriers_) Fail("race: no barrier between a write and a read");
  cell.read_after = barriers_;
  return cell.chunk;
}

void SharedMemory::StartCopy(unsigned thread, unsigned address, const Chunk& chunk) {
  Store(address, chunk);
  Cell& cell = CellAt(address);
  cell.copier = thread;
  cell.group = groups_[thread].committed;
}

void SharedMemory::AwaitCopies(unsigned thread, int groups) {
  groups_[thread].awaited = std::max(groups_[thread].awaited, groups_[thread].committed - groups);
}

void SharedMemory::PassBarrier() {
  for (Cell& cell : cells_) {
    if (cell.copier != kNobody && cell.group < groups_[cell.copier].awaited) cell.copier = kNobody;
  }
  ++barriers_;
}

void SharedMemory::CheckNothingUnderWay() const {
  for (const Cell& cell : cells_) {
    if (cell.copier != kNobody) Fail("the block ends while a copy is under way");
  }
}

}  // namespace emulator
