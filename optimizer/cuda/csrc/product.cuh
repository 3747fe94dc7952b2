// Int8Conv and Int8MatMul as an implicit GEMM on the tensor cores, with their epilogue.
#pragma once

#include "feeds.cuh"
#include "warp.cuh"

namespace fusewright {

template <typename Tile, template <typename, typename, typename> typename Feed, int Width,
          bool Pointwise, typename Epilogue>
DEVICE void Product(const Arguments& arguments) {
  using OwnWarp = Warp<Tile, Epilogue>;
  constexpr int kAhead = Tile::kStages - 1;
  const Word first_stage = SharedMemory<Tile::kStages * Tile::kStageBytes>();
  const Word last_stage = first_stage + kAhead * Tile::kStageBytes;
  const Corner corner = CornerOfBlock<Tile>(arguments);

  Feed<Tile, Windows<Tile, Width, Pointwise>, Weights<Tile, OwnWarp::kRunLength>> feed(arguments,
                                                                                       corner);
  UNROLLED for (int slice = 0; slice < kAhead; ++slice) {
    feed.Request(slice, first_stage + slice * Tile::kStageBytes);
  }
  OwnWarp warp(arguments, corner);
  warp.Start();

  // Each half of a slice is read while the one before it is multiplied, across the barrier too.
  // That one barrier both shows the next slice to all, and frees the stage of the last.
  typename OwnWarp::Fragments front, back;
  Word stage = last_stage;
  const auto turn_to = [&](int slice) {
    const Word freed = stage;
    stage = stage == last_stage ? first_stage : stage + Tile::kStageBytes;
    feed.Receive(stage);
    __syncthreads();
    warp.Read(front, stage, 0);
    feed.Request(slice + kAhead, freed);
  };
  turn_to(0);
  for (int next = 1;; ++next) {
    warp.Read(back, stage, 1);
    warp.Multiply(front);
    if (next == arguments.slices) break;
    turn_to(next);
    warp.Multiply(back);
  }
  warp.Multiply(back);
  warp.Finish();
}

}  // namespace fusewright
