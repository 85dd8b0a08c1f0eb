// 3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3), with the matrices of ../winograd.h. A strip is one row of tiles.
#include "filters.h"

namespace channels_last {

using winograd::kPoints;

// Calls body(the tile's number, image, row, column) with the first pixel of each tile of y's region.
template <class Body>
INLINE void each_tile(const View& y, Body body) {
  int64_t tile = 0;
  y.each_image([&](int64_t image, Range rows) {
    for (int64_t row = rows.first; row < rows.last; row += 4)
      for (int64_t column = 0; column < y.width; column += 4) body(tile++, image, row, column);
  });
}

// [point][tile][block of channels]
struct Points {
  int64_t tiles = 0, pitch, stride;
  Lanes* data;

  Points(const View& y, const Region& region, Scratch& scratch) : pitch(region.blocks() | 1) {
    y.each_strip([&](int64_t, Range) { tiles += divide_up(y.width, 4); });
    stride = tiles * pitch | 1;
    data = scratch.take<Lanes>(kPoints * stride);
  }

  const float* scalars(int point) const { return reinterpret_cast<const float*>(data + point * stride); }
  Blocks blocks(int point) const { return {data + point * stride, pitch, 1}; }

  // From the tiles of `from` that lie under those of y, padded with zeros.
  template <class Matrix>
  void fill(const View& from, const View& y, int64_t top, int64_t left) const {
    constexpr int kSide = Matrix::kIn;
    const int64_t parts = from.region.parts(), step = from.pitch / kWidth, point = stride * kParts;
    each_tile(y, [&](int64_t tile, int64_t image, int64_t row, int64_t column) {
      const Part* rows[kSide];
      uint64_t inside = 0;
      column -= left;
      for (int r = 0; r < kSide; r++) {
        rows[r] = reinterpret_cast<const Part*>(from.row(image, row - top + r));
        for (int s = 0; s < kSide; s++) inside |= uint64_t(rows[r] && uint64_t(column + s) < uint64_t(from.width)) << (r * kSide + s);
      }
      Part* out = data[tile * pitch].part;
      for (int64_t i = 0; i < parts; i++)
        winograd::transform<Matrix>([&](int r, int s) { return inside >> (r * kSide + s) & 1 ? rows[r][(column + s) * step + i] : Part{}; },
                                    [=](int r, int s, Part value) { out[(r * 6 + s) * point + i] = value; });
    });
  }
};

struct Winograd {
  Maps x, packed;
  Vector<float> b;
  Maps y;
  Filters filters;
  Window window;

  void run(Work& work) const {
    const View out = work.of_own(y);
    const Points inputs(out, work.far, work.scratch), outputs(out, work.own, work.scratch);
    const Blocks bias = biases(b, work);
    if (work.measuring()) return;
    inputs.fill<winograd::Bt>(work.of_far(x), out, window.top, window.left);
    // Point (1, 1) is added to every pixel of its tile, so that is where the bias goes.
    for (int point = 0; point < kPoints; point++)
      multiply(Rows{inputs.scalars(point), inputs.pitch * kLanes},
               filters.of(packed).from(point * filters.point_stride(), work.own.first_block()), inputs.tiles, x.channels,
               work.own.blocks(), point == 7 ? bias : Blocks::zeros(), outputs.blocks(point), work.ahead);

    const int64_t parts = work.own.parts(), step = out.pitch / kWidth, down = step * y.width, point = outputs.stride * kParts;
    each_tile(out, [&](int64_t tile, int64_t image, int64_t row, int64_t column) {
      const Part* in = outputs.data[tile * outputs.pitch].part;
      Part* corner = reinterpret_cast<Part*>(out.row(image, row)) + column * step;
      const int64_t rows = y.height - row, columns = y.width - column;
      for (int64_t i = 0; i < parts; i++)
        winograd::transform<winograd::At>([=](int r, int s) { return in[(r * 6 + s) * point + i]; },
                                          [=](int r, int s, Part value) {
                                            if (r < rows && s < columns) corner[r * down + s * step + i] = value;
                                          });
    });
  }
};
STEP(Winograd)

struct WinogradGradient {
  Maps x, dy, sums;
  Filters filters;
  Window window;

  void run(Work& work) const {
    const View given = work.of_own(dy);
    const Points inputs(given, work.far, work.scratch), gradients(given, work.own, work.scratch);
    if (work.measuring()) return;
    inputs.fill<winograd::Bt>(work.of_far(x), given, window.top, window.left);
    gradients.fill<winograd::A>(given, given, 0, 0);
    for (int point = 0; point < kPoints; point++) {
      const Blocks out = filters.of(sums, work.slot).from(point * filters.point_stride() + work.far.channels.first, work.own.first_block());
      multiply(Columns{inputs.scalars(point), inputs.pitch * kLanes}, gradients.blocks(point), work.far.channels.count(), inputs.tiles,
               work.own.blocks(), work.starts ? Blocks::zeros() : out, out, work.ahead);
    }
  }
};
STEP(WinogradGradient)

}  // namespace channels_last
