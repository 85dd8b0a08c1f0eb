// Max and average pooling.
// x: [G][C][H][W]   y: [G][C][P][Q], where each element is 16 samples.
#include "arguments.h"

enum class Pooling : int64_t { kMax, kAverage };

// Calls body(corner, output, height, width) for each register of y, with offsets counted in registers. The usual
// 2 x 2 window gets its size as constants, so that its loops unroll.
template <class Body>
INLINE void each_window(const Tensor x, const Tensor y, const Window window, Range channels, Body body) {
  auto sweep = [&](int64_t height, int64_t width) __attribute__((always_inline)) {
    int64_t output = channels.first * y.plane() * kParts;
    for (int64_t channel = channels.first; channel < channels.last; channel++)
      for (int64_t p = 0; p < y.height; p++)
        for (int64_t q = 0; q < y.width; q++) {
          int64_t corner = channel * x.plane() + p * window.stride_y * x.width + q * window.stride_x;
          for (int part = 0; part < kParts; part++) body(corner * kParts + part, output++, height, width);
        }
  };
  if (window.height == 2 && window.width == 2) sweep(2, 2);
  else sweep(window.height, window.width);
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
      each_window(x, y, window, channels, [=](int64_t corner, int64_t output, int64_t height, int64_t width) {
        out[output] = window_maximum(in + corner, pitch, height, width);
      });
    else
      each_window(x, y, window, channels, [=](int64_t corner, int64_t output, int64_t height, int64_t width) {
        Part sum = {};
        for (int64_t r = 0; r < height; r++)
          for (int64_t s = 0; s < width; s++) sum += in[corner + r * pitch + s * kParts];
        out[output] = sum * (1.0f / (height * width));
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
    bool tiles_the_input = window.height == window.stride_y && window.width == window.stride_x &&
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
      each_window(x, dy, window, channels, [=, relu = relu](int64_t corner, int64_t output, int64_t height, int64_t width) {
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
      each_window(x, dy, window, channels, [=](int64_t corner, int64_t output, int64_t height, int64_t width) {
        Part share = gradients[output] * (1.0f / (height * width));
        for (int64_t r = 0; r < height; r++)
          for (int64_t s = 0; s < width; s++) give(out[corner + r * pitch + s * kParts], share);
      });
  }
};
KERNEL(PoolBackward)
