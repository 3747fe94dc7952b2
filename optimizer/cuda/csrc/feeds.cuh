// Two ways to bring slices into shared memory while earlier ones are multiplied.
//
// Request(slice, stage) starts on a slice, and is called for each in turn, past the last one too.
// After Receive(stage) and a barrier, the block may read the oldest slice that it has not yet read.
#pragma once

#include "sources.cuh"

namespace fusewright {

// Through registers. It is for Turing, which has no cp.async, and for inputs in narrow pieces.
template <typename Tile, typename Windows, typename Weights>
class RegisterFeed {
 public:
  static_assert(Tile::kStages == 2, "the registers hold one slice");

  DEVICE RegisterFeed(const Arguments& arguments, const Corner& corner)
      : windows_(arguments, corner), weights_(arguments, corner), slices_(arguments.slices) {}

  DEVICE void Request(int slice, Word) {
    if (slice >= slices_) return;
    UNROLLED for (int byte = 0; byte < kChunkBytes; byte += Windows::kWidth) {
      const Tap tap = windows_.TapAt(slice, byte);
      UNROLLED for (int i = 0; i < Own::kRows; ++i) Gather(i, tap, byte);
    }
    UNROLLED for (int i = 0; i < Own::kColumns; ++i) columns_[i] = *weights_.Address(i, slice);
  }

  DEVICE void Receive(Word stage) {
    UNROLLED for (int i = 0; i < Own::kRows; ++i) StoreShared(stage + Own::PlaceOfRow(i), rows_[i]);
    UNROLLED for (int i = 0; i < Own::kColumns; ++i) {
      StoreShared(stage + Own::PlaceOfColumn(i), columns_[i]);
    }
  }

 private:
  using Own = Share<Tile>;

  DEVICE void Gather(int i, const Tap& tap, int byte) {
    const bool is_in_image = windows_.IsInImage(i, tap);
    const Word padding = windows_.Padding();
    Word& word = rows_[i].words[byte / 4];
    if constexpr (Windows::kWidth == kChunkBytes) {
      rows_[i] = {{padding, padding, padding, padding}};
      if (is_in_image) rows_[i] = *reinterpret_cast<const Chunk*>(windows_.Address(i, tap));
    } else if constexpr (Windows::kWidth == 4) {
      word = is_in_image ? *reinterpret_cast<const Word*>(windows_.Address(i, tap)) : padding;
    } else {
      const Word level = is_in_image ? *windows_.Address(i, tap) : padding & 0xFF;
      word = byte % 4 ? word | level << byte % 4 * 8 : level;
    }
  }

  const Windows windows_;
  const Weights weights_;
  const int slices_;
  Chunk rows_[Own::kRows], columns_[Own::kColumns];
};

#if __CUDA_ARCH__ >= 800

// With cp.async, which keeps all stages but one under way and takes no registers.
template <typename Tile, typename Windows, typename Weights>
class AsyncFeed {
 public:
  static_assert(Windows::kWidth == kChunkBytes, "it copies whole chunks");

  DEVICE AsyncFeed(const Arguments& arguments, const Corner& corner)
      : windows_(arguments, corner),
        weights_(arguments, corner),
        slices_(arguments.slices),
        tap_(windows_.TapAt(0, 0)) {}

  DEVICE void Request(int slice, Word stage) {
    if (slice < slices_) {
      UNROLLED for (int i = 0; i < Own::kRows; ++i) RequestRow(i, stage + Own::PlaceOfRow(i));
      UNROLLED for (int i = 0; i < Own::kColumns; ++i) {
        CopyAsync(stage + Own::PlaceOfColumn(i), weights_.Address(i, slice));
      }
      tap_ = windows_.TapAt(slice + 1, 0);  // Early, so that no copy waits for it.
    }
    CommitCopies();  // An empty group too, since Receive counts them.
  }

  DEVICE void Receive(Word) { AwaitCopies<Tile::kStages - 2>(); }

 private:
  using Own = Share<Tile>;

  DEVICE void RequestRow(int i, Word place) const {
    if (!windows_.IsInImage(i, tap_)) {
      const Word padding = windows_.Padding();  // cp.async could only fill in zeros.
      StoreShared(place, {{padding, padding, padding, padding}});
    } else if (Windows::kOverlap) {
      CopyAsyncCached(place, windows_.Address(i, tap_));
    } else {
      CopyAsync(place, windows_.Address(i, tap_));
    }
  }

  const Windows windows_;
  const Weights weights_;
  const int slices_;
  Tap tap_;
};

#endif

}  // namespace fusewright
