// Depthwise convolution with square windows of 3, 5 or 7 and a stride of 1 or 2. Sixteen channels of one image at a time
// are copied into a padded plane, which stays in the first-level cache.
#include "filters.h"

namespace channels_last {

// A register tile is this many neighbouring pixels.
constexpr int kRun = 7;

// Its row and column 0 lie under the first window of some rows of `to`. The pixels of `from` lie `spread` apart in it.
class Plane {
 public:
  Plane(const View& from, const View& to, int64_t size, int64_t stride, int64_t spread, int64_t top, int64_t left, Scratch& scratch)
      : from(from), size(size), stride(stride), spread(spread), top(top), left(left),
        width((divide_up(to.width, kRun) * kRun - 1) * stride + size),
        height(larger<int64_t>(smaller(to.region.rows.count(), to.height) - 1, 0) * stride + size),
        data(scratch.take<Lanes>(height * width)), rows(scratch.take<const Lanes*>(height)) {
    if (!scratch.is_empty()) memset(data, 0, height * width * sizeof(Lanes));
  }

  // Null for a row of zeros.
  const Lanes* row(int64_t number) const { return rows[number]; }

  void fill(int64_t image, Range under, int64_t block) const {
    const int64_t first = left < 0 ? divide_up(-left, spread) : 0, last = smaller(from.width, divide_up(width - left, spread));
    const int64_t step = from.pitch / kLanes, apart = spread;
    for (int64_t r = 0; r < (under.count() - 1) * stride + size; r++) {
      const int64_t h = under.first * stride - top + r;
      const Lanes* in = h & (spread - 1) ? nullptr : reinterpret_cast<const Lanes*>(from.row(image, h >> (spread - 1)));
      rows[r] = in ? data + r * width : nullptr;
      if (!in) continue;
      Lanes* out = data + r * width + left + first * apart;
      in += first * step + block;
      for (int64_t q = first; q < last; q++, in += step, out += apart)
        UNROLL for (int p = 0; p < kParts; p++) out->part[p] = in->part[p];
    }
  }

 private:
  const View from;
  const int64_t size, stride, spread, top, left, width, height;
  Lanes* const data;
  const Lanes** const rows;
};

template <class Body>
INLINE void with_size(int64_t size, Body body) {
  size == 3 ? body(Size<3>()) : size == 5 ? body(Size<5>()) : body(Size<7>());
}

// Calls body(row of the plane, first column, the pixel's first register, how many pixels, part) for each run of a view.
template <int kSize, class Body>
INLINE void each_run(const View& view, int64_t image, Range rows, int64_t block, Ahead& ahead, Body body) {
  for (int64_t h = rows.first; h < rows.last; h++) {
    Part* row = reinterpret_cast<Part*>(view.row(image, h)) + block * kParts;
    for (int64_t q = 0; q < view.width; q += kRun)
      for (int p = 0; p < kParts; p++)
        body(h - rows.first, q, row + q * (view.pitch / kWidth) + p, view.width - q, p, ahead.for_turns(kSize * kSize));
  }
}

template <int kSize, int kStride>
__attribute__((noinline)) void filter_plane(const Plane& plane, const Lanes* w, const Lanes& bias, const View& y, int64_t image, Range rows,
                                            int64_t block, Ahead& ahead) {
  const int64_t step = y.pitch / kWidth;
  each_run<kSize>(y, image, rows, block, ahead, [&](int64_t h, int64_t q, Part* out, int64_t count, int p, Stream next) __attribute__((always_inline)) {
    Part sum[kRun];
    UNROLL for (int j = 0; j < kRun; j++) sum[j] = bias.part[p];
    for (int r = 0; r < kSize; r++) {
      UNROLL for (int s = 0; s < kSize; s++) next.touch();
      const Lanes* in = plane.row(h * kStride + r);
      if (!in) continue;
      Part weight[kSize];
      UNROLL for (int s = 0; s < kSize; s++) weight[s] = w[r * kSize + s].part[p];
      _Pragma("GCC unroll 32") for (int i = 0; i < (kRun - 1) * kStride + kSize; i++) {
        const Part value = in_a_register(in[q * kStride + i].part[p]);
        UNROLL for (int j = 0; j < kRun; j++)
          if (const int s = i - j * kStride; s >= 0 && s < kSize) sum[j] = multiply_add(weight[s], value, sum[j]);
      }
    }
    UNROLL for (int j = 0; j < kRun; j++)
      if (j < count) out[j * step] = sum[j];
  });
}

// The plane holds dy as the flipped filter sees it, so its taps come in reverse order.
template <int kSize>
__attribute__((noinline)) void correlate_plane(const Plane& plane, Lanes* sums, const View& x, int64_t image, Range rows, int64_t block,
                                               Ahead& ahead) {
  const int64_t step = x.pitch / kWidth;
  each_run<kSize>(x, image, rows, block, ahead, [&](int64_t h, int64_t q, const Part* in, int64_t count, int p, Stream next) __attribute__((always_inline)) {
    Part input[kRun];
    UNROLL for (int j = 0; j < kRun; j++) input[j] = j < count ? in[j * step] : Part{};
    for (int r = 0; r < kSize; r++) {
      UNROLL for (int s = 0; s < kSize; s++) next.touch();
      const Lanes* gradients = plane.row(h + r);
      if (!gradients) continue;
      Lanes* last = sums + (kSize - r) * kSize - 1;
      Part sum[kSize];
      UNROLL for (int s = 0; s < kSize; s++) sum[s] = last[-s].part[p];
      UNROLL for (int i = 0; i < kRun - 1 + kSize; i++) {
        const Part value = in_a_register(gradients[q + i].part[p]);
        UNROLL for (int j = 0; j < kRun; j++)
          if (const int s = i - j; s >= 0 && s < kSize) sum[s] = multiply_add(input[j], value, sum[s]);
      }
      UNROLL for (int s = 0; s < kSize; s++) last[-s].part[p] = sum[s];
    }
  });
}

struct DepthwiseForward {
  Maps x, packed;
  Vector<float> b;
  Maps y;
  Filters filters;
  Window window;

  void run(Work& work) const {
    const View out = work.of_near(y);
    const Plane plane(work.of_far(x), out, window.height, window.stride_y, 1, window.top, window.left, work.scratch);
    const Blocks bias = biases(b, work);
    if (work.measuring()) return;
    out.each_image([&](int64_t image, Range rows) {
      for (int64_t block = 0; block < work.near.blocks(); block++) {
        plane.fill(image, rows, block);
        with_size(window.height, [&](auto size) {
          constexpr int kSize = decltype(size)::value;
          (window.stride_y == 1 ? filter_plane<kSize, 1> : filter_plane<kSize, 2>)(
              plane, &filters.of(packed).at(0, work.near.first_block() + block), bias.at(0, block), out, image, rows, block, work.ahead);
        });
      }
    });
  }
};
STEP(DepthwiseForward)

// Both gradients, from one plane of dy. There may be no dx.
struct DepthwiseBackward {
  Maps x, dy, packed, dx, sums;
  Filters filters;
  Window window;

  void run(Work& work) const {
    const View in = work.of_near(x);
    const int64_t size = window.height, taps = filters.taps;
    const Plane plane(work.of_far(dy), in, size, 1, window.stride_y, size - 1 - window.top, size - 1 - window.left, work.scratch);
    Lanes* flipped = work.scratch.take<Lanes>(taps);
    if (work.measuring()) return;
    const Blocks totals = filters.of(sums, work.slot).from(0, work.near.first_block());
    if (work.starts) memset(totals.data, 0, work.near.blocks() * totals.block_stride * sizeof(Lanes));
    in.each_image([&](int64_t image, Range rows) {
      for (int64_t block = 0; block < work.near.blocks(); block++) {
        plane.fill(image, rows, block);
        with_size(size, [&](auto constant) {
          constexpr int kSize = decltype(constant)::value;
          correlate_plane<kSize>(plane, &totals.at(0, block), in, image, rows, block, work.ahead);
          if (!dx) return;
          for (int64_t i = 0; i < taps; i++) flipped[i] = filters.of(packed).at(taps - 1 - i, work.near.first_block() + block);
          filter_plane<kSize, 1>(plane, flipped, Lanes{}, work.of_near(dx), image, rows, block, work.ahead);
        });
      }
    });
  }
};
STEP(DepthwiseBackward)

}  // namespace channels_last
