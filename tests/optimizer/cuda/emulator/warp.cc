#include "warp.h"

#include <cstdint>

#include "block.h"

namespace emulator {
namespace {

// PTX numbers a fragment's elements from the low byte of its first register.
uint8_t Element(const unsigned* registers, int i) { return registers[i / 4] >> i % 4 * 8; }

// Each lane is thread `lane % 4` of group `lane / 4`. The m8n8k16 fragments are the first
// registers of the m16n8k32 ones.
template <int M, int K>
void Mma(const Operands* lanes) {
  int16_t a[M][K], b[8][K];
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    const int group = lane / 4, thread = lane % 4;
    for (int i = 0; i < M * K / 32; ++i) {
      const int row = i < 4 || (8 <= i && i < 12) ? group : group + 8;
      a[row][thread * 4 + (i & 3) + (i < 8 ? 0 : 16)] = Element(lanes[lane].a, i);
    }
    for (int i = 0; i < 8 * K / 32; ++i) {
      b[group][thread * 4 + (i & 3) + (i < 4 ? 0 : 16)] =
          static_cast<int8_t>(Element(lanes[lane].b, i));
    }
  }
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < M * 8 / 32; ++i) {
      const int row = lane / 4 + (i < 2 ? 0 : 8), column = lane % 4 * 2 + (i & 1);
      int sum = 0;
      for (int k = 0; k < K; ++k) sum += a[row][k] * b[column][k];
      if (__builtin_add_overflow(lanes[lane].c[i], sum, &lanes[lane].c[i])) {
        Fail("a sum overflows");
      }
    }
  }
}

}  // namespace

// Lanes 8m to 8m + 7 name the rows of matrix m. Four neighbouring lanes then share each row.
void ExecuteLoadMatrices(const Operands* lanes, SharedMemory& memory) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    unsigned banks = 0;
    for (int row = 0; row < 8; ++row) {
      const unsigned address = lanes[matrix * 8 + row].row_address;
      const SharedMemory::Chunk& chunk = memory.Read(address);
      for (int word = 0; word < 4; ++word) lanes[row * 4 + word].loaded[matrix] = chunk[word];
      banks |= 0xFu << address / 4 % 32;
    }
    // It would still be right on a GPU, and so nothing else would tell.
    if (banks != ~0u) Fail("bank conflict in ldmatrix");
  }
}

void ExecuteMma16x8x32(const Operands* lanes) { Mma<16, 32>(lanes); }
void ExecuteMma8x8x16(const Operands* lanes) { Mma<8, 16>(lanes); }

}  // namespace emulator
