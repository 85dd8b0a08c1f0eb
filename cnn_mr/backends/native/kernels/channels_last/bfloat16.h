// The product of product.h, with both matrices rounded to bfloat16 and the sums kept in float32.
#pragma once

#include "../transpose.h"
#include "instructions.h"
#include "product.h"

namespace channels_last {

// The emulation and the dot product add the terms in order, and give the same bits. AMX has an order of its own.
enum class Arithmetic : int64_t { kFloat32, kEmulated, kDot, kAmx };

// Both matrices are rounded a piece at a time, and padded with zeros to whole registers of pairs.
class Multiplier {
 public:
  Multiplier(Arithmetic arithmetic, Work& work)
      : arithmetic(arithmetic), ahead(work.ahead),
        left(work.scratch.take<Lanes>(arithmetic == Arithmetic::kFloat32 ? 0 : kRows * kLeftPitch)),
        right(work.scratch.take<Lanes>(arithmetic == Arithmetic::kFloat32 ? 0 : kBlocks * kRightPitch)) {}

  // As `multiply`.
  template <class A>
  void operator()(A a, Blocks b, int64_t rows, int64_t terms, int64_t blocks, Blocks start, Blocks c) const {
    if (arithmetic == Arithmetic::kFloat32) return multiply(a, b, rows, terms, blocks, start, c, ahead);
    for (int64_t first = 0; first < terms || !first; first += kTerms, start = c) {
      const int64_t count = smaller(kTerms, terms - first);
      for (int64_t row = 0; row < rows; row += kRows) {
        const int64_t height = smaller(kRows, rows - row);
        round_left(a.from(row, first), height, count);
        for (int64_t block = 0; block < blocks; block += kBlocks) {
          const int64_t width = smaller(kBlocks, blocks - block);
          round_right(b.from(first, block), count, width);
          add_up({height, divide_up(count, 2), width, start.from(row, block), c.from(row, block)});
        }
      }
    }
  }

 private:
  static constexpr int64_t kRows = 288, kTerms = 512, kBlocks = 4, kLeftPitch = kTerms / 32 + 1, kRightPitch = kTerms / 2 + 1;

  struct Piece {
    int64_t rows, pairs, blocks;
    Blocks start, c;
  };

  // To the nearest, and of two the even one. The lower half is left to be cut off.
  static INLINE Words rounded(Part value) { return Words(value) + 0x7fffu + (Words(value) >> 16 & 1); }
  static INLINE Part paired(Part earlier, Part later) { return Part((rounded(earlier) & 0xffff0000u) | rounded(later) >> 16); }

  // left: [row][pair]
  __attribute__((noinline)) void round_left(Rows a, int64_t rows, int64_t terms) const {
    typedef uint64_t Pairs __attribute__((vector_size(4 * kWidth)));
    typedef uint32_t Half __attribute__((vector_size(2 * kWidth), may_alias));
    for (int64_t row = 0; row < rows; row++) {
      Half* out = reinterpret_cast<Half*>(left + row * kLeftPitch);
      for (int64_t term = 0; term < divide_up(terms, 32) * 32; term += kWidth) {
        const Part values = term + kWidth <= terms ? load(a.at(row, term)) : term < terms ? select(before(term, terms), load(a.at(row, term)), Part{}) : Part{};
        const Pairs pairs = Pairs(rounded(values));
        *out++ = __builtin_convertvector((pairs & 0xffff0000u) | pairs >> 48, Half);
      }
    }
  }

  __attribute__((noinline)) void round_left(Columns a, int64_t rows, int64_t terms) const {
    for (int64_t first = 0; first < terms; first += 32)
      for (int64_t row = 0; row < rows; row += kLanes) {
        Lanes pairs[kLanes];
        for (int i = 0; i < kLanes; i++)
          UNROLL for (int p = 0; p < kParts; p++) {
            auto at = [&](int64_t term) { return term < terms ? load(a.at(row + p * kWidth, term)) : Part{}; };
            pairs[i].part[p] = paired(at(first + 2 * i), at(first + 2 * i + 1));
          }
        transpose_lanes(pairs, 1, kLanes, left + row * kLeftPitch + first / 32, kLeftPitch);
      }
  }

  // right: [block][pair]
  __attribute__((noinline)) void round_right(Blocks b, int64_t terms, int64_t blocks) const {
    for (int64_t pair = 0; pair < divide_up(terms, 32) * kLanes; pair++)
      for (int64_t block = 0; block < blocks; block++)
        UNROLL for (int p = 0; p < kParts; p++) {
          auto at = [&](int64_t term) { return term < terms ? b.at(term, block).part[p] : Part{}; };
          right[block * kRightPitch + pair].part[p] = paired(at(2 * pair), at(2 * pair + 1));
        }
  }

  __attribute__((noinline)) void add_up(const Piece& piece) const {
#ifdef HAS_BFLOAT16_INSTRUCTIONS
    if (arithmetic == Arithmetic::kAmx) return with_amx(piece);
    if (arithmetic == Arithmetic::kDot) return with_registers<Dot>(piece);
#endif
    with_registers<EmulatedDot>(piece);
  }

  // A last tile also multiplies rows that are not there, and drops their sums.
  template <class Instruction>
  void with_registers(const Piece& piece) const {
    in_blocks<kTileBlocks>(piece.blocks, [&](int64_t block, auto width) {
      constexpr int kAcross = decltype(width)::value, kDown = tile_rows(kAcross);
      static_assert(kRows % kDown == 0);
      for (int64_t row = 0; row < piece.rows; row += kDown) {
        const int64_t rows = piece.rows - row;
        Part sum[kDown][kAcross][kParts];
        UNROLL for (int m = 0; m < kDown; m++)
          UNROLL for (int n = 0; n < kAcross; n++)
            UNROLL for (int p = 0; p < kParts; p++) sum[m][n][p] = m < rows ? piece.start.at(row + m, block + n).part[p] : Part{};
        const float* scalars = reinterpret_cast<const float*>(left + row * kLeftPitch);
        const Lanes* lanes = right + block * kRightPitch;
        Stream next = ahead.for_turns(piece.pairs);
        for (int64_t pair = 0; pair < piece.pairs; pair++) {
          next.touch();
          UNROLL for (int m = 0; m < kDown; m++) {
            uint32_t word;
            memcpy(&word, scalars + m * kLeftPitch * kLanes + pair, sizeof(word));
            UNROLL for (int n = 0; n < kAcross; n++)
              UNROLL for (int p = 0; p < kParts; p++)
                sum[m][n][p] = Instruction::add(sum[m][n][p], word + Words{}, Words(lanes[n * kRightPitch + pair].part[p]));
          }
        }
        UNROLL for (int m = 0; m < kDown; m++)
          UNROLL for (int n = 0; n < kAcross; n++)
            UNROLL for (int p = 0; p < kParts; p++)
              if (m < rows) piece.c.at(row + m, block + n).part[p] = sum[m][n][p];
      }
    });
  }

#ifdef HAS_BFLOAT16_INSTRUCTIONS
  // Tiles 0 to 3 hold the sums of 32 rows and two blocks, 4 and 5 those rows' pairs, and 6 and 7 the blocks'.
  void with_amx(const Piece& piece) const {
    static_assert(kRows % 32 == 0 && kBlocks % 2 == 0);
    struct alignas(64) {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } static constexpr settings;
    constexpr int64_t kLine = sizeof(Lanes);
    Amx::configure(&settings);
    for (int64_t row = 0; row < piece.rows; row += 32)
      for (int64_t block = 0; block < piece.blocks; block += 2) {
        Amx::zero<0>(), Amx::zero<1>(), Amx::zero<2>(), Amx::zero<3>();
        for (int64_t pair = 0; pair < piece.pairs; pair += kLanes) {
          const Lanes *a = left + row * kLeftPitch + pair / kLanes, *b = right + block * kRightPitch + pair;
          Amx::load<4>(a, kLeftPitch * kLine), Amx::load<6>(b, kLine), Amx::add_product<0, 4, 6>();
          Amx::load<7>(b + kRightPitch, kLine), Amx::add_product<1, 4, 7>();
          Amx::load<5>(a + 16 * kLeftPitch, kLeftPitch * kLine), Amx::add_product<2, 5, 6>(), Amx::add_product<3, 5, 7>();
        }
        Lanes sums[32][2];
        Amx::store<0>(&sums[0][0], 2 * kLine), Amx::store<1>(&sums[0][1], 2 * kLine);
        Amx::store<2>(&sums[16][0], 2 * kLine), Amx::store<3>(&sums[16][1], 2 * kLine);
        for (int64_t m = 0; m < smaller<int64_t>(32, piece.rows - row); m++)
          for (int64_t n = 0; n < smaller<int64_t>(2, piece.blocks - block); n++)
            piece.c.at(row + m, block + n).part[0] = piece.start.at(row + m, block + n).part[0] + sums[m][n].part[0];
      }
    Amx::release();
  }
#endif

  const Arithmetic arithmetic;
  Ahead& ahead;
  Lanes *const left, *const right;
};

}  // namespace channels_last
