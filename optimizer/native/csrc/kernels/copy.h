// Copies short rows, for which a call to memcpy would take longer than the moves.
#pragma once

#include <cstddef>

namespace fusewright {
// Each file keeps a copy built with its own flags.
namespace {

// Strides and sizes are in bytes. A row's last move of Piece bytes overlaps the one before it.
template <size_t Piece = 16>
void CopyRows(void* to, size_t to_stride, const void* from, size_t from_stride, size_t rows,
              size_t size) {
  if constexpr (Piece > 1) {
    if (size < Piece) return CopyRows<Piece / 2>(to, to_stride, from, from_stride, rows, size);
  }
  const auto each_row = [=](auto copy) {
    for (size_t row = 0; row < rows; ++row) {
      copy(static_cast<char*>(to) + row * to_stride,
           static_cast<const char*>(from) + row * from_stride);
    }
  };
  const auto move = [](char* target, const char* source, size_t at) {
    using Bytes [[gnu::vector_size(Piece)]] = char;
    Bytes bytes;
    __builtin_memcpy(&bytes, source + at, Piece);
    __builtin_memcpy(target + at, &bytes, Piece);
  };
  if (size == Piece) {
    each_row([=](char* target, const char* source) { move(target, source, 0); });
  } else if (size > Piece && size <= 2 * Piece) {
    each_row([=](char* target, const char* source) {
      move(target, source, 0);
      move(target, source, size - Piece);
    });
  } else if (size > Piece) {
    each_row([=](char* target, const char* source) {
      for (size_t at = 0; at + Piece < size; at += Piece) move(target, source, at);
      move(target, source, size - Piece);
    });
  }
}

}  // namespace
}  // namespace fusewright
