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

// A square of a view's pixels. Those that the view lacks are all the one `outside` it.
template <int kSide>
struct Pixels {
  float* at[kSide][kSide];

  INLINE Pixels(const View& view, int64_t image, int64_t top, int64_t left, Lanes* outside) {
    for (int r = 0; r < kSide; r++) {
      float* row = view.row(image, top + r);
      for (int s = 0; s < kSide; s++)
        at[r][s] = row && uint64_t(left + s) < uint64_t(view.width) ? row + (left + s) * view.pitch : reinterpret_cast<float*>(outside);
    }
  }
};

// [point][tile][block of channels]
struct Points {
  int64_t tiles = 0, pitch, stride;
  Lanes *data, *outside;

  Points(const View& y, const Region& region, Scratch& scratch) : pitch(region.blocks() | 1) {
    y.each_strip([&](int64_t, Range) { tiles += divide_up(y.width, 4); });
    stride = tiles * pitch | 1;
    data = scratch.take<Lanes>(kPoints * stride), outside = scratch.take<Lanes>(pitch);
  }

  const float* scalars(int point) const { return reinterpret_cast<const float*>(data + point * stride); }
  Blocks blocks(int point) const { return {data + point * stride, pitch, 1}; }

  // From the tiles of `from` that lie under those of y, with every word outside it `padding`.
  template <class Matrix, class T>
  __attribute__((noinline)) void fill(const Typed<T>& from, const View& y, int64_t top, int64_t left, uint32_t padding = 0) const {
    const int64_t parts = from.region.parts(), point = stride * kParts;
    for (int64_t i = 0; i < parts; i++) reinterpret_cast<Words*>(outside)[i] = padding + Words{};
    each_tile(y, [&](int64_t tile, int64_t image, int64_t row, int64_t column) {
      const Pixels<Matrix::kIn> in(from, image, row - top, column - left, outside);
      for (int64_t i = 0; i < parts; i++) {
        Part* out = data[tile * pitch].part + i;  // The results come column by column.
        winograd::transform<Matrix>([&](int r, int s) { return T::get(in.at[r][s], i); },
                                    [&](int r, int, Part value) { store_streaming(out, value), advance(out, r < 5 ? 6 * point : -29 * point); });
      }
    });
  }

  template <class Matrix, class T, class Finish>
  __attribute__((noinline)) void empty(const Typed<T>& y, Finish finished) const {
    const int64_t parts = y.region.parts(), point = stride * kParts;
    each_tile(y, [&](int64_t tile, int64_t image, int64_t row, int64_t column) {
      const Pixels<4> out(y, image, row, column, outside);
      for (int64_t i = 0; i < parts; i++) {
        const Part* in = data[tile * pitch].part + i;
        auto next = [&](int, int) {
          const Part value = *in;
          fetch_after(in), advance(in, point);
          return value;
        };
        winograd::transform<Matrix>(next, [&](int r, int s, Part value) { T::set(out.at[r][s], i, finished(value)); });
      }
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
    const View out = work.of_near(y);
    const Points inputs(out, work.far, work.scratch), outputs(out, work.near, work.scratch);
    const Blocks bias = biases(b, work);
    if (work.measuring()) return;
    with_type(x.type, [&](auto type) {
      inputs.fill<winograd::Bt>(work.of_far(x, type), out, window.top, window.left);
      multiply_points<Fused>(inputs, bias, outputs, work);
      outputs.empty<winograd::At>(work.of_near(y, type), [](Part value) { return value; });
    });
  }

  // Point (1, 1) is added to every pixel of its tile, so that is where the bias goes.
  template <class Instruction>
  void multiply_points(const Points& inputs, const Blocks& bias, const Points& outputs, Work& work) const {
    for (int point = 0; point < kPoints; point++)
      multiply<Instruction>(Rows{inputs.scalars(point), inputs.pitch * kLanes}, filters.of(packed).from(point * filters.point_stride(), work.near.first_block()),
                            inputs.tiles, filters.words(), work.near.blocks(), point == 7 ? bias : Blocks::zeros(), outputs.blocks(point), work.ahead);
  }
};
STEP(Winograd)

// As Convolve with whole numbers of 16 bits.
struct WholeWinograd : Winograd {
  Vector<float> zero;

  void run(Work& work) const {
    const Typed<Float32> out = {work.of_near(y)}, in = {work.in_words(x)};  // Their words are only copied.
    const Points inputs(out, in.region, work.scratch), outputs(out, work.near, work.scratch);
    const Blocks start = multiplied_totals(b, -int32_t(zero[0]) * whole_winograd::kBiasFactor, work);
    if (work.measuring()) return;
    inputs.fill<whole_winograd::Bt>(in, out, window.top, window.left, uint32_t(zero[0]) * 0x00010001u);
    multiply_points<Pairs>(inputs, start, outputs, work);
    outputs.empty<whole_winograd::At>(out, [](Part value) { return whole_winograd::At::finished(value); });
  }
};
STEP(WholeWinograd)

struct WinogradGradient {
  Maps x, dy, sums;
  Filters filters;
  Window window;

  void run(Work& work) const {
    const View given = work.of_near(dy);
    const Points inputs(given, work.far, work.scratch), gradients(given, work.near, work.scratch);
    if (work.measuring()) return;
    with_type(x.type, [&](auto type) {
      inputs.fill<winograd::Bt>(work.of_far(x, type), given, window.top, window.left);
      gradients.fill<winograd::A>(work.of_near(dy, type), given, 0, 0);
    });
    for (int point = 0; point < kPoints; point++) {
      const Blocks out = filters.of(sums, work.slot).from(point * filters.point_stride() + work.far.channels.first, work.near.first_block());
      multiply(Columns{inputs.scalars(point), inputs.pitch * kLanes}, gradients.blocks(point), work.far.channels.count(), inputs.tiles,
               work.near.blocks(), work.starts ? Blocks::zeros() : out, out, work.ahead);
    }
  }
};
STEP(WinogradGradient)

}  // namespace channels_last
