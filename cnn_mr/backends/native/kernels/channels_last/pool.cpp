// Max and average pooling. For the backward pass, `taken` holds the number of the tap that had each maximum.
#include "maps.h"

namespace channels_last {

// Calls body(pixel of y, x's pixel or null for each tap, each value's share in a mean). Taps outside x's region are null.
template <class Body>
INLINE void each_pool(const View& x, const View& y, const Window window, Pooling pooling, Work& work, Body body) {
  Part** taps = work.scratch.take<Part*>(window.height * window.width);
  if (work.measuring()) return;
  auto counted = [=](int64_t start, int64_t size, int64_t padding, int64_t side) {
    const int64_t margin = pooling == Pooling::kAverage ? padding : 0;
    return smaller(start + size, side + margin) - larger(start, -margin);
  };
  y.each_image([&](int64_t image, Range rows) {
    for (int64_t p = rows.first; p < rows.last; p++)
      for (int64_t q = 0; q < y.width; q++) {
        const int64_t top = p * window.stride_y - window.top, left = q * window.stride_x - window.left;
        for (int64_t r = 0, tap = 0; r < window.height; r++) {
          float* row = x.row(image, top + r);
          for (int64_t column = left; column < left + window.width; column++)
            taps[tap++] = row && uint64_t(column) < uint64_t(x.width) ? reinterpret_cast<Part*>(row + column * x.pitch) : nullptr;
        }
        body(y.pixel(image * y.height + p) + q, taps,
             1.0f / (counted(top, window.height, window.top, x.height) * counted(left, window.width, window.left, x.width)));
      }
  });
}

struct Pool {
  Maps x, y, taken;
  Window window;
  Pooling pooling;

  void run(Work& work) const {
    const View out = work.of_near(y), places = work.of_near(taken);
    const int64_t count = window.height * window.width, parts = work.near.parts();
    each_pool(work.of_far(x), out, window, pooling, work, [=, is_max = pooling == Pooling::kMax](int64_t pixel, Part** taps, float share) {
      int64_t first = 0;
      while (!taps[first]) first++;
      for (int64_t i = 0; i < parts; i++) {
        Part result = taps[first][i];
        IntPart place = IntPart{} + int32_t(first);
        for (int32_t tap = first + 1; tap < count; tap++) {
          if (!taps[tap]) continue;
          const Part value = taps[tap][i];
          if (is_max) place = value > result ? IntPart{} + tap : place, result = select(value > result, value, result);
          else result += value;
        }
        out[pixel][i] = is_max ? result : result * share;
        if (places.data) places[pixel][i] = Part(place);
      }
    });
  }
};
STEP(Pool)

struct Unpool {
  Maps dy, taken, dx;
  Window window;
  Pooling pooling;

  void run(Work& work) const {
    const View in = work.of_far(dy), places = work.of_far(taken), out = work.of_near(dx);
    const int64_t count = window.height * window.width, parts = work.near.parts();
    if (!work.measuring())
      for (int64_t pixel = 0; pixel < out.pixels(); pixel++)
        for (int64_t i = 0; i < parts; i++) out[pixel][i] = Part{};
    each_pool(out, in, window, pooling, work, [=](int64_t pixel, Part** taps, float share) {
      for (int32_t tap = 0; tap < count; tap++)
        if (Part* to = taps[tap])
          for (int64_t i = 0; i < parts; i++) to[i] += places.data ? select(IntPart(places[pixel][i]) == tap, in[pixel][i], Part{}) : in[pixel][i] * share;
    });
  }
};
STEP(Unpool)

}  // namespace channels_last
