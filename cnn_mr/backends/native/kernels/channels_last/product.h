// The product of a matrix of scalars and a matrix of lanes, blocked in registers and for the second-level cache.
//
// Each result adds its terms in order from first to last, so no blocking changes the bits.
#pragma once

#include "../product.h"
#include "maps.h"

namespace channels_last {

// A tile's sums, one row of operands and one broadcast must fit in the 32 or 16 vector registers.
#if defined(__AVX512F__)
constexpr int kTileBlocks = 4;
constexpr int tile_rows(int blocks) { return blocks == 4 ? 6 : 8; }
#else
constexpr int kTileBlocks = 1;
constexpr int tile_rows(int) { return kTileRows; }
#endif
constexpr int64_t kTermsAtOnce = 512;

// Element (row, term) is data[row * stride + term], or if it is transposed, data[term * stride + row].
template <bool kTransposed>
struct Scalars {
  const float* data;
  int64_t stride;

  INLINE const float* at(int64_t row, int64_t term) const { return data + (kTransposed ? term * stride + row : row * stride + term); }
  INLINE Scalars from(int64_t row, int64_t term) const { return {at(row, term), stride}; }
};
using Rows = Scalars<false>;
using Columns = Scalars<true>;

// A matrix whose columns come in blocks of 16.
struct Blocks {
  Lanes* data;
  int64_t row_stride, block_stride;

  INLINE Lanes& at(int64_t row, int64_t block) const { return data[row * row_stride + block * block_stride]; }
  INLINE Blocks from(int64_t row, int64_t block) const { return {&at(row, block), row_stride, block_stride}; }

  static Blocks of(const View& view) { return {reinterpret_cast<Lanes*>(view.data), view.pitch / kLanes, 1}; }
  static Blocks zeros() {
    static Lanes zero = {};
    return {&zero, 0, 0};
  }
};

template <int kRows, int kBlocks, class A>
__attribute__((noinline)) void multiply_tile(A a, Blocks b, int64_t terms, Blocks start, Blocks c, Stream next_b, Stream next_item) {
  Part sum[kRows][kBlocks][kParts];
  UNROLL for (int m = 0; m < kRows; m++)
    UNROLL for (int n = 0; n < kBlocks; n++)
      UNROLL for (int p = 0; p < kParts; p++) sum[m][n][p] = start.at(m, n).part[p];
  auto add_term = [&](int64_t term) __attribute__((always_inline)) {
    Part operand[kBlocks][kParts];
    UNROLL for (int n = 0; n < kBlocks; n++)
      UNROLL for (int p = 0; p < kParts; p++) operand[n][p] = b.at(term, n).part[p];
    UNROLL for (int m = 0; m < kRows; m++) {
      const Part scalar = splat(*a.at(m, term));
      UNROLL for (int n = 0; n < kBlocks; n++)
        UNROLL for (int p = 0; p < kParts; p++) sum[m][n][p] = multiply_add(scalar, operand[n][p], sum[m][n][p]);
    }
  };
  for (int64_t term = 0; term < terms; term++) {
    next_b.touch(), next_item.touch();
    add_term(term);
  }
  UNROLL for (int m = 0; m < kRows; m++)
    UNROLL for (int n = 0; n < kBlocks; n++)
      UNROLL for (int p = 0; p < kParts; p++) c.at(m, n).part[p] = sum[m][n][p];
}

// c = start + a b, where c has `rows` rows and `blocks` blocks of columns.
template <class A>
__attribute__((noinline)) void multiply(A a, Blocks b, int64_t rows, int64_t terms, int64_t blocks, Blocks start, Blocks c, Ahead& ahead) {
  const int64_t rounds = larger<int64_t>(1, divide_up(terms, kTermsAtOnce));
  for (int64_t round = 0; round < rounds; round++, start = c) {
    const int64_t first = terms * round / rounds, count = terms * (round + 1) / rounds - first;
    in_blocks<kTileBlocks>(blocks, [&](int64_t block, auto width) {
      constexpr int kBlocks = decltype(width)::value;
      // While the tiles use these blocks of b, each fetches a piece of the next ones.
      const bool wraps = block + kBlocks == blocks && round + 1 < rounds;
      const uintptr_t next = reinterpret_cast<uintptr_t>(b.data) +
                             sizeof(Lanes) * (wraps ? (first + count) * b.row_stride : first * b.row_stride + (block + kBlocks) * b.block_stride);
      const int64_t pieces = larger<int64_t>(1, rows / (tile_rows(kBlocks) * kTileBlocks)), pace = divide_up(sizeof(Lanes), pieces);
      int64_t piece = 0, next_block = 0;
      in_blocks<tile_rows(kBlocks)>(rows, [&](int64_t row, auto height) {
        Stream next_b = {next + next_block * b.block_stride * sizeof(Lanes) + piece * pace * count, pace};
        if (b.row_stride != 1 || next_block >= kTileBlocks) next_b = {reinterpret_cast<uintptr_t>(&next_b), 0};
        if (++piece == pieces) piece = 0, next_block++;
        multiply_tile<decltype(height)::value, kBlocks>(a.from(row, first), b.from(first, block), count, start.from(row, block),
                                                        c.from(row, block), next_b, ahead.for_turns(count));
      });
    });
  }
}

}  // namespace channels_last
