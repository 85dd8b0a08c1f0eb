// The steps whose every output depends on one neuron of each input.
#include "../functions.h"
#include "norm.h"

namespace channels_last {

// Sets each register of some pixels to value(pixel, register). A few pixels go together, so that their chains overlap.
template <class Value>
INLINE void fill(const View out, Range pixels, Value value) {
  constexpr int kPixels = 4;
  const int64_t parts = out.region.parts();
  int64_t pixel = pixels.first;
  for (; pixel + kPixels <= pixels.last; pixel += kPixels)
    for (int64_t i = 0; i < parts; i++) {
      Part values[kPixels];
      UNROLL for (int n = 0; n < kPixels; n++) values[n] = value(pixel + n, i);
      UNROLL for (int n = 0; n < kPixels; n++) out[pixel + n][i] = values[n];
    }
  for (; pixel < pixels.last; pixel++)
    for (int64_t i = 0; i < parts; i++) out[pixel][i] = value(pixel, i);
}

// y = function(x * scale + shift + addend), each part of which may be missing.
struct Affine {
  Maps x;
  Coefficients coefficients;
  Maps addend, y;
  Function function;

  void run(Work& work) const {
    if (work.measuring()) return;
    const View in = work.of_near(x), other = work.of_near(addend), out = work.of_near(y);
    const Part *scale = coefficients.row(kScale, work.near), *shift = coefficients.row(kShift, work.near);
    with_function(function, [&](auto formula) {
      auto pass = [&](auto scales, auto adds) {
        fill(out, {0, out.pixels()}, [=](int64_t pixel, int64_t i) __attribute__((always_inline)) {
          Part value = in[pixel][i];
          if (scales) value = multiply_add(value, scale[i], shift[i]);
          if (adds) value += other[pixel][i];
          return formula.value(value);
        });
      };
      scale && !addend ? pass(Always(), Never()) : pass(bool(scale), bool(addend));
    });
  }
};
STEP(Affine)

// dx = dy * the function's slope. With coefficients, the function's input is x * scale + shift. Else x is what it kept.
struct Slope {
  Maps x;
  Coefficients coefficients;
  Maps dy, dx;
  Function function;

  void run(Work& work) const {
    if (work.measuring()) return;
    const View in = work.of_near(x), gradients = work.of_near(dy), out = work.of_near(dx);
    const Part *scale = coefficients.row(kScale, work.near), *shift = coefficients.row(kShift, work.near);
    with_function(function, [&](auto formula) {
      fill(out, {0, out.pixels()}, [=](int64_t pixel, int64_t i) __attribute__((always_inline)) {
        Part kept = in[pixel][i];
        if (scale) kept = multiply_add(kept, scale[i], shift[i]);
        if (scale && !formula.kKeepsInput) kept = formula.value(kept);
        return formula.gradient(kept, gradients[pixel][i]);
      });
    });
  }
};
STEP(Slope)

// dx = dy * scale + x * slope + offset. Without x, the statistics were fixed, and only the first term remains.
struct Denormalise {
  Maps x, dy;
  Coefficients coefficients;
  Maps dx;

  void run(Work& work) const {
    if (work.measuring()) return;
    const View in = work.of_near(x), gradients = work.of_near(dy), out = work.of_near(dx);
    const Part *scale = coefficients.row(kScale, work.near), *slope = coefficients.row(kSlope, work.near), *offset = coefficients.row(kOffset, work.near);
    fill(out, {0, out.pixels()}, [=](int64_t pixel, int64_t i) {
      const Part gradient = gradients[pixel][i];
      return in.data ? multiply_add(gradient, scale[i], multiply_add(in[pixel][i], slope[i], offset[i])) : gradient * scale[i];
    });
  }
};
STEP(Denormalise)

// y = x * gate + spread / the pixels of an image. Either term may be missing. The gate and `spread` have one pixel.
struct Gate {
  Maps x, gate, spread, y;

  void run(Work& work) const {
    const int64_t parts = work.near.parts();
    Part *factors = work.scratch.take<Part>(parts), *offsets = work.scratch.take<Part>(parts);
    if (work.measuring()) return;
    const View in = work.of_near(x), out = work.of_near(y);
    memset(factors, 0, parts * sizeof(Part)), memset(offsets, 0, parts * sizeof(Part));
    out.each_image([&](int64_t image, Range rows) {
      const float share = 1.0f / (y.height * y.width);
      for (int64_t i = 0, c = work.near.channels.first; c < work.near.channels.last; i++, c++) {
        if (gate) reinterpret_cast<float*>(factors)[i] = gate.of_sample(image, c);
        if (spread) reinterpret_cast<float*>(offsets)[i] = spread.of_sample(image, c) * share;
      }
      // Two roundings, as when the terms are separate steps.
      const int64_t first = out.pixel(image * y.height + rows.first);
      fill(out, {first, first + rows.count() * y.width},
           [=](int64_t pixel, int64_t i) { return in.data ? in[pixel][i] * factors[i] + offsets[i] : offsets[i]; });
    });
  }
};
STEP(Gate)

}  // namespace channels_last
