// 3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3), after Lavin and Gray (2016): a 4 x 4 tile of outputs takes 36
// products instead of 144.
//
//   y = At [(G w Gt) . (Bt x B)] A        dw = Gt [sum over tiles of (A dy At) . (Bt x B)] G
//
// Summed over the input channels, the middle is one matrix product for each of the 36 points.
#pragma once

#include "arguments.h"
#include "product.h"
#include "transpose.h"

namespace winograd {

constexpr int kPoints = 36;
// Tiles are taken a few at a time, so that their transforms stay in the second-level cache. This fixes the order of
// the weight gradient's sums, so it must not depend on the processor.
constexpr int64_t kTiles = 4;

// With fewer channels the transforms cost more than they save.
inline bool suits(const Tensor& x, const Tensor& y, const Window& window) {
  return window.height == 3 && window.width == 3 && window.stride_y == 1 && window.stride_x == 1 &&
         window.dilation_y == 1 && window.dilation_x == 1 && x.channels >= 16 && y.channels >= 16 && y.height >= 3 && y.width >= 3;
}

INLINE Part plus(Part a, float factor, Part b) { return multiply_add(splat(factor), b, a); }

// Each of these applies one matrix, along one axis.
struct Bt {
  static constexpr int kIn = 6, kOut = 6;
  static INLINE void apply(const Part* d, Part* o) {
    Part a = plus(d[4], -4, d[2]), b = plus(d[3], -4, d[1]), c = d[4] - d[2], e = d[3] - d[1];
    o[0] = plus(plus(d[4], -5, d[2]), 4, d[0]), o[1] = a + b, o[2] = a - b;
    o[3] = plus(c, 2, e), o[4] = plus(c, -2, e), o[5] = plus(plus(d[5], -5, d[3]), 4, d[1]);
  }
};

struct At {
  static constexpr int kIn = 6, kOut = 4;
  static INLINE void apply(const Part* m, Part* o) {
    Part a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], d = m[3] - m[4];
    o[0] = m[0] + a + c, o[1] = plus(b, 2, d), o[2] = plus(a, 4, c), o[3] = plus(b, 8, d) + m[5];
  }
};

struct A {
  static constexpr int kIn = 4, kOut = 6;
  static INLINE void apply(const Part* y, Part* o) {
    Part a = y[0] + y[2], b = y[1] + y[3], c = plus(y[0], 4, y[2]), d = plus(y[1], 4, y[3]);
    o[0] = y[0], o[1] = a + b, o[2] = a - b, o[3] = plus(c, 2, d), o[4] = plus(c, -2, d), o[5] = y[3];
  }
};

struct G {
  static constexpr int kIn = 3, kOut = 6;
  static INLINE void apply(const Part* g, Part* o) {
    Part a = g[0] + g[2], b = plus(g[0], 4, g[2]);
    o[0] = g[0] * 0.25f, o[1] = (a + g[1]) * (-1.0f / 6), o[2] = (a - g[1]) * (-1.0f / 6);
    o[3] = plus(b, 2, g[1]) * (1.0f / 24), o[4] = plus(b, -2, g[1]) * (1.0f / 24), o[5] = g[2];
  }
};

struct Gt {
  static constexpr int kIn = 6, kOut = 3;
  static INLINE void apply(const Part* u, Part* o) {
    Part a = (u[1] + u[2]) * (-1.0f / 6), b = u[3] + u[4];
    o[0] = plus(plus(a, 0.25f, u[0]), 1.0f / 24, b);
    o[1] = plus((u[2] - u[1]) * (1.0f / 6), 1.0f / 12, u[3] - u[4]);
    o[2] = plus(a, 1.0f / 6, b) + u[5];
  }
};

// Applies the matrix along both axes of a tile. load(row, column) gives a value, and store(row, column, value) takes one.
template <class Matrix, class Load, class Store>
INLINE void transform(Load load, Store store) {
  Part half[Matrix::kIn][Matrix::kOut], in[Matrix::kIn], out[Matrix::kOut];
  UNROLL for (int r = 0; r < Matrix::kIn; r++) {
    UNROLL for (int s = 0; s < Matrix::kIn; s++) in[s] = load(r, s);
    Matrix::apply(in, half[r]);
  }
  UNROLL for (int s = 0; s < Matrix::kOut; s++) {
    UNROLL for (int r = 0; r < Matrix::kIn; r++) in[r] = half[r][s];
    Matrix::apply(in, out);
    UNROLL for (int r = 0; r < Matrix::kOut; r++) store(r, s, out[r]);
  }
}

// A tile's first output.
struct Tile {
  int64_t group, row, column;

  static int64_t count(const Tensor& y) { return y.groups() * divide_up(y.height, 4) * divide_up(y.width, 4); }

  static Tile at(const Tensor& y, int64_t number) {
    int64_t down = divide_up(y.height, 4), across = divide_up(y.width, 4);
    return {number / (down * across), number / across % down * 4, number % across * 4};
  }

  Tile moved(int64_t up, int64_t left) const { return {group, row - up, column - left}; }
};

// Transforms one tile of each of `channels`, padded with zeros, into to[point * point_stride + channel * stride].
template <class Matrix>
void transform_tiles(const Tensor& from, Tile tile, Range channels, Lanes* to, int64_t point_stride, int64_t stride) {
  constexpr int kSide = Matrix::kIn;
  const int64_t width = from.width, plane = from.plane();
  const Lanes* data = from.data + tile.group * from.size();
  uint64_t inside = 0;
  for (int r = 0; r < kSide; r++)
    for (int s = 0; s < kSide; s++)
      if (uint64_t(tile.row + r) < uint64_t(from.height) && uint64_t(tile.column + s) < uint64_t(width))
        inside |= uint64_t{1} << (r * kSide + s);
  for (int64_t channel = channels.first; channel < channels.last; channel++)
    for (int p = 0; p < kParts; p++) {
      int64_t corner = channel * plane + tile.row * width + tile.column;
      Lanes* out = to + (channel - channels.first) * stride;
      transform<Matrix>(
          [=](int r, int s) { return inside >> (r * kSide + s) & 1 ? data[corner + r * width + s].part[p] : Part{}; },
          [=](int r, int s, Part value) { out[(r * 6 + s) * point_stride].part[p] = value; });
    }
}

// A stride that is a large power of two would put all 36 points in one set of the cache.
inline int64_t odd(int64_t stride) { return stride | 1; }

// y = bias + x * w. `backward` takes x for the output's gradient and y for the input's, and flips the filters.
inline void convolve(const Tensor& x, const float* w, const float* bias, const Tensor& y, int64_t top, int64_t left,
                     bool backward, bool relu, Team& team) {
  const int64_t filters = x.channels * y.channels, tiles = Tile::count(y);
  const int64_t u_stride = odd(divide_up(filters, kLanes)), v_stride = odd(x.channels * kTiles), m_stride = odd(y.channels * kTiles);
  Lanes* u = team.shared.take<Lanes>(kPoints * u_stride);  // [point][filter], with filters in the lanes
  Lanes* v = team.local.take<Lanes>(kPoints * v_stride);   // [point][input channel][tile]
  Lanes* m = team.local.take<Lanes>(kPoints * m_stride);   // [point][output channel][tile]
  int32_t* channel_offsets = team.local.take<int32_t>(x.channels);
  int32_t* tile_offsets = team.local.take<int32_t>(kTiles);
  if (team.measuring()) return;
  multiples(channel_offsets, x.channels, kTiles);
  multiples(tile_offsets, kTiles, 1);

  Range blocks = team.share(divide_up(filters, kLanes));
  for (int64_t block = blocks.first; block < blocks.last; block++) {
    Lanes filter[kLanes], tap[kLanes];
    int64_t count = smaller<int64_t>(kLanes, filters - block * kLanes);
    for (int64_t i = 0; i < count; i++) {
      // Copying a whole register is faster, and safe unless it would pass the last filter.
      if (block * kLanes + i + 1 < filters) memcpy(&filter[i], w + (block * kLanes + i) * 9, sizeof(Lanes));
      else memcpy(&(filter[i] = {}), w + (block * kLanes + i) * 9, 9 * sizeof(float));
    }
    transpose_lanes(filter, 1, count, tap, 1);
    for (int p = 0; p < kParts; p++)
      transform<G>([&](int r, int s) { return tap[backward ? 8 - (r * 3 + s) : r * 3 + s].part[p]; },
                   [&](int r, int s, Part value) { u[(r * 6 + s) * u_stride + block].part[p] = value; });
  }
  team.wait();

  Range tile_range = team.share(tiles);
  for (int64_t first = tile_range.first; first < tile_range.last; first += kTiles) {
    int64_t count = smaller(kTiles, tile_range.last - first);
    for (int64_t t = 0; t < count; t++)
      transform_tiles<Bt>(x, Tile::at(y, first + t).moved(top, left), {0, x.channels}, v + t, v_stride, kTiles);

    for (int point = 0; point < kPoints; point++)
      product({&u[point * u_stride][0], y.channels, backward ? 1 : x.channels, backward ? y.channels : 1},
              {v + point * v_stride, channel_offsets, x.channels, tile_offsets, count},
              [out = m + point * m_stride](int64_t t) {
                return [=](int64_t k, int p, Part sum) { out[k * kTiles + t].part[p] = sum; };
              });

    for (int64_t t = 0; t < count; t++) {
      Tile tile = Tile::at(y, first + t);
      const int64_t width = y.width, rows = y.height - tile.row, columns = width - tile.column;
      for (int64_t k = 0; k < y.channels; k++)
        for (int p = 0; p < kParts; p++) {
          Lanes* corner = y.data + tile.group * y.size() + k * y.plane() + tile.row * width + tile.column;
          const Lanes* in = m + k * kTiles + t;
          float offset = bias ? bias[k] : 0;
          transform<At>([=](int r, int s) { return in[(r * 6 + s) * m_stride].part[p]; },
                        [=](int r, int s, Part value) {
                          if (r < rows && s < columns) corner[r * width + s].part[p] = rectified(value + offset, relu);
                        });
        }
    }
  }
}

// The sum runs over samples, so x's transform is transposed to put input channels in the lanes.
inline void differentiate(const Tensor& x, const Tensor& dy, float* dw, float* db, const Window& window, Team& team) {
  const int64_t blocks = divide_up(x.channels, kLanes), tiles = Tile::count(dy), terms = kTiles * kLanes;
  const int64_t v_stride = odd(blocks * terms), e_stride = odd(dy.channels * kTiles), u_stride = odd(dy.channels * blocks);
  Lanes* v = team.shared.take<Lanes>(kPoints * v_stride);   // [point][16 input channels][tile][sample]
  Lanes* e = team.shared.take<Lanes>(kPoints * e_stride);   // [point][output channel][tile]
  Lanes* du = team.shared.take<Lanes>(kPoints * u_stride);  // [point][output channel][16 input channels]
  Lanes* bias = team.shared.take<Lanes>(dy.channels);
  Lanes* untransposed = team.local.take<Lanes>(kPoints * odd(kLanes));
  int32_t* term_offsets = team.local.take<int32_t>(terms);
  int32_t* block_offsets = team.local.take<int32_t>(blocks);
  if (team.measuring()) return;
  multiples(term_offsets, terms, 1);
  multiples(block_offsets, blocks, terms);

  const Range points = team.share(kPoints), channels = team.share(dy.channels);
  memset(du + points.first * u_stride, 0, points.count() * u_stride * sizeof(Lanes));
  memset(bias + channels.first, 0, channels.count() * sizeof(Lanes));
  for (int64_t first = 0; first < tiles; first += kTiles) {
    int64_t count = smaller(kTiles, tiles - first);
    team.share(blocks, count, [&](int64_t block, Range tile_range) {
      Range inputs = {block * kLanes, smaller(x.channels, (block + 1) * kLanes)};
      for (int64_t t = tile_range.first; t < tile_range.last; t++) {
        transform_tiles<Bt>(x, Tile::at(dy, first + t).moved(window.top, window.left), inputs, untransposed, odd(kLanes), 1);
        for (int point = 0; point < kPoints; point++)
          transpose_lanes(untransposed + point * odd(kLanes), 1, inputs.count(),
                          v + point * v_stride + block * terms + t * kLanes, 1);
      }
    });
    for (int64_t t = 0; t < count; t++) {
      transform_tiles<A>(dy, Tile::at(dy, first + t), channels, e + channels.first * kTiles + t, e_stride, kTiles);
      for (int64_t k = channels.first; k < channels.last; k++)  // Point (1, 1) is the plain sum of the tile.
        for (int p = 0; p < kParts; p++) bias[k].part[p] += e[7 * e_stride + k * kTiles + t].part[p];
    }
    team.wait();
    for (int64_t point = points.first; point < points.last; point++)
      product({&e[point * e_stride][0], dy.channels, terms, 1},
              {v + point * v_stride, term_offsets, count * kLanes, block_offsets, blocks},
              [out = du + point * u_stride, blocks](int64_t block) {
                return [=](int64_t k, int p, Part sum) { out[k * blocks + block].part[p] += sum; };
              });
    team.wait();
  }

  for (int64_t k = channels.first; k < channels.last; k++) {
    db[k] = total(bias[k]);
    for (int64_t block = 0; block < blocks; block++) {
      Lanes tap[9], filter[kLanes];
      for (int p = 0; p < kParts; p++)
        transform<Gt>([&](int r, int s) { return du[(r * 6 + s) * u_stride + k * blocks + block].part[p]; },
                      [&](int r, int s, Part value) { tap[r * 3 + s].part[p] = value; });
      transpose_lanes(tap, 1, 9, filter, 1);
      for (int64_t c = block * kLanes; c < smaller(x.channels, (block + 1) * kLanes); c++)
        memcpy(dw + (k * x.channels + c) * 9, &filter[c % kLanes], 9 * sizeof(float));
    }
  }
}

}  // namespace winograd
