// Max and average pooling.
// x: [G][C][H][W]   y: [G][C][P][Q], where each element is 16 samples.
#include "arguments.h"

// Calls body(corner, output, height, width, share) for each register of y, with offsets counted in registers. The window
// is cut down to the input, and `share` is each value's part in a mean. The usual 2 x 2 window gets its size as
// constants, so that its loops unroll.
template <class Body>
INLINE void each_window(const Tensor x, const Tensor y, const Window window, Pooling pooling, Range channels, Body body) {
  auto sweep = [&](auto rows_of, auto columns_of) __attribute__((always_inline)) {
    int64_t output = channels.first * y.plane() * kParts;
    for (int64_t channel = channels.first; channel < channels.last; channel++)
      for (int64_t p = 0; p < y.height; p++)
        for (int64_t q = 0; q < y.width; q++) {
          const Range rows = rows_of(p, 0), columns = columns_of(q, 0);
          const bool padded = pooling == Pooling::kAverage;
          const float share = 1.0f / (rows_of(p, padded * window.top).count() * columns_of(q, padded * window.left).count());
          const int64_t corner = channel * x.plane() + rows.first * x.width + columns.first;
          for (int part = 0; part < kParts; part++) body(corner * kParts + part, output++, rows.count(), columns.count(), share);
        }
  };
  auto pairs = [](int64_t stride) { return [=](int64_t i, int64_t) { return Range{i * stride, i * stride + 2}; }; };
  auto cut = [](int64_t size, int64_t stride, int64_t padding, int64_t side) {
    return [=](int64_t i, int64_t margin) {
      return Range{larger(i * stride - padding, -margin), smaller(i * stride - padding + size, side + margin)};
    };
  };
  const bool inside = !window.top && !window.left && window.rows_under(y.height) <= x.height && window.columns_under(y.width) <= x.width;
  if (inside && window.height == 2 && window.width == 2) sweep(pairs(window.stride_y), pairs(window.stride_x));
  else sweep(cut(window.height, window.stride_y, window.top, x.height), cut(window.width, window.stride_x, window.left, x.width));
}

INLINE Part window_maximum(const Part* corner, int64_t pitch, int64_t height, int64_t width) {
  Part best = *corner;
  for (int64_t r = 0; r < height; r++)
    for (int64_t s = 0; s < width; s++) {
      Part value = corner[r * pitch + s * kParts];
      best = select(value > best, value, best);
    }
  return best;
}

struct PoolForward {
  Tensor x, y;
  Window window;
  Pooling pooling;

  void run(Team& team) const {
    if (team.measuring()) return;
    Range channels = team.share(x.groups() * x.channels);
    const Part* in = x.parts();
    Part* out = y.parts();
    int64_t pitch = x.width * kParts;
    if (pooling == Pooling::kMax)
      each_window(x, y, window, pooling, channels, [=](int64_t corner, int64_t output, int64_t height, int64_t width, float) {
        out[output] = window_maximum(in + corner, pitch, height, width);
      });
    else
      each_window(x, y, window, pooling, channels, [=](int64_t corner, int64_t output, int64_t height, int64_t width, float share) {
        Part sum = {};
        for (int64_t r = 0; r < height; r++)
          for (int64_t s = 0; s < width; s++) sum += in[corner + r * pitch + s * kParts];
        out[output] = sum * share;
      });
  }
};
KERNEL(PoolForward)

struct PoolBackward {
  Tensor x, dy, dx;
  Window window;
  Pooling pooling;
  int64_t relu;  // x is the output of a ReLU, whose backward pass this one includes. For max pooling only.

  void run(Team& team) const {
    if (team.measuring()) return;
    Range channels = team.share(x.groups() * x.channels);
    bool tiles_the_input = window.height == window.stride_y && window.width == window.stride_x && !window.top && !window.left &&
                           dy.height * window.height == x.height && dy.width * window.width == x.width;
    if (tiles_the_input) return spread(channels, [](Part& gradient, Part share) { gradient = share; });
    memset(dx.data + channels.first * dx.plane(), 0, channels.count() * dx.plane() * sizeof(Lanes));
    spread(channels, [](Part& gradient, Part share) { gradient += share; });
  }

  template <class Give>
  void spread(Range channels, Give give) const {
    const Part *in = x.parts(), *gradients = dy.parts();
    Part* out = dx.parts();
    int64_t pitch = x.width * kParts;
    if (pooling == Pooling::kMax)
      each_window(x, dy, window, pooling, channels, [=, relu = relu](int64_t corner, int64_t output, int64_t height, int64_t width, float) {
        Part best = window_maximum(in + corner, pitch, height, width);
        Part unclaimed = relu ? select(best > 0.0f, gradients[output], Part{}) : gradients[output];
        for (int64_t r = 0; r < height; r++)
          for (int64_t s = 0; s < width; s++) {
            int64_t at = corner + r * pitch + s * kParts;
            Part value = in[at];
            give(out[at], select(value == best, unclaimed, Part{}));
            unclaimed = select(value == best, Part{}, unclaimed);
          }
      });
    else
      each_window(x, dy, window, pooling, channels, [=](int64_t corner, int64_t output, int64_t height, int64_t width, float each) {
        Part share = gradients[output] * each;
        for (int64_t r = 0; r < height; r++)
          for (int64_t s = 0; s < width; s++) give(out[corner + r * pitch + s * kParts], share);
      });
  }
};
KERNEL(PoolBackward)
