// Transposes 16 x 16 floats, to put something other than samples in the lanes.
#pragma once

#include "lanes.h"

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, IntPart{__VA_ARGS__})
#endif

// Interleaves two registers.
INLINE void zip(Part a, Part b, Part& low, Part& high) {
#if defined(__AVX512F__)
  low = SHUFFLE(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  high = SHUFFLE(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
#elif defined(__AVX2__)
  low = SHUFFLE(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
  high = SHUFFLE(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
#else
  low = SHUFFLE(a, b, 0, 4, 1, 5);
  high = SHUFFLE(a, b, 2, 6, 3, 7);
#endif
}

// to[j * to_stride][i] = from[i * from_stride][j], and zero for i >= rows.
// Zipping n registers log n times transposes them.
inline void transpose_lanes(const Lanes* from, int64_t from_stride, int64_t rows, Lanes* to, int64_t to_stride) {
  for (int down = 0; down < kParts; down++)
    for (int across = 0; across < kParts; across++) {
      Part now[kWidth], next[kWidth];
      UNROLL for (int i = 0; i < kWidth; i++)
        now[i] = down * kWidth + i < rows ? from[(down * kWidth + i) * from_stride].part[across] : Part{};
      UNROLL for (int step = 1; step < kWidth; step *= 2) {
        UNROLL for (int i = 0; i < kWidth / 2; i++) zip(now[i], now[i + kWidth / 2], next[2 * i], next[2 * i + 1]);
        UNROLL for (int i = 0; i < kWidth; i++) now[i] = next[i];
      }
      UNROLL for (int j = 0; j < kWidth; j++) to[(across * kWidth + j) * to_stride].part[down] = now[j];
    }
}
