// The steps whose every output depends on one neuron of each input.
#include "../functions.h"
#include "norm.h"

namespace channels_last {

// y = function(x * scale + shift + addend), each part of which may be missing.
struct Affine {
  Maps x;
  Coefficients coefficients;
  Maps addend, y;
  Function function;

  void run(Work& work) const {
    if (work.measuring()) return;
    const View in = work.of_own(x), other = work.of_own(addend), out = work.of_own(y);
    const Part *scale = coefficients.row(kScale, work.own), *shift = coefficients.row(kShift, work.own);
    with_function(function, [&](auto formula) {
      auto pass = [=, parts = work.own.parts(), pixels = in.pixels()](auto scales, auto adds) {
        for (int64_t pixel = 0; pixel < pixels; pixel++)
          for (int64_t i = 0; i < parts; i++) {
            Part value = in[pixel][i];
            if (scales) value = multiply_add(value, scale[i], shift[i]);
            if (adds) value += other[pixel][i];
            out[pixel][i] = formula.value(value);
          }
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
    const View in = work.of_own(x), gradients = work.of_own(dy), out = work.of_own(dx);
    const Part *scale = coefficients.row(kScale, work.own), *shift = coefficients.row(kShift, work.own);
    with_function(function, [=, parts = work.own.parts(), pixels = in.pixels()](auto formula) {
      for (int64_t pixel = 0; pixel < pixels; pixel++)
        for (int64_t i = 0; i < parts; i++) {
          Part kept = in[pixel][i];
          if (scale) kept = multiply_add(kept, scale[i], shift[i]);
          if (scale && !formula.kKeepsInput) kept = formula.value(kept);
          out[pixel][i] = formula.gradient(kept, gradients[pixel][i]);
        }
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
    const View in = work.of_own(x), gradients = work.of_own(dy), out = work.of_own(dx);
    const Part *scale = coefficients.row(kScale, work.own), *slope = coefficients.row(kSlope, work.own), *offset = coefficients.row(kOffset, work.own);
    for (int64_t pixel = 0, pixels = out.pixels(), parts = work.own.parts(); pixel < pixels; pixel++)
      if (in.data)
        for (int64_t i = 0; i < parts; i++)
          out[pixel][i] = multiply_add(gradients[pixel][i], scale[i], multiply_add(in[pixel][i], slope[i], offset[i]));
      else
        for (int64_t i = 0; i < parts; i++) out[pixel][i] = gradients[pixel][i] * scale[i];
  }
};
STEP(Denormalise)

// y = x * gate + spread / the pixels of an image. Either term may be missing. The gate and `spread` have one pixel.
struct Gate {
  Maps x, gate, spread, y;

  void run(Work& work) const {
    const int64_t parts = work.own.parts();
    Part *factors = work.scratch.take<Part>(parts), *offsets = work.scratch.take<Part>(parts);
    if (work.measuring()) return;
    const View in = work.of_own(x), out = work.of_own(y);
    memset(factors, 0, parts * sizeof(Part)), memset(offsets, 0, parts * sizeof(Part));
    out.each_image([&](int64_t image, Range rows) {
      const float share = 1.0f / (y.height * y.width);
      for (int64_t i = 0, c = work.own.channels.first; c < work.own.channels.last; i++, c++) {
        if (gate) reinterpret_cast<float*>(factors)[i] = gate.of_sample(image, c);
        if (spread) reinterpret_cast<float*>(offsets)[i] = spread.of_sample(image, c) * share;
      }
      // Two roundings, as when the terms are separate steps.
      for (int64_t pixel = out.pixel(image * y.height + rows.first), end = pixel + rows.count() * y.width; pixel < end; pixel++)
        for (int64_t i = 0; i < parts; i++) out[pixel][i] = in.data ? in[pixel][i] * factors[i] + offsets[i] : offsets[i];
    });
  }
};
STEP(Gate)

}  // namespace channels_last
