// Upsampling, first between two rows and then along the row, and its backward pass, which gathers.
#include "../interpolation.h"
#include "maps.h"

namespace channels_last {

// x is whole, so this can be part of any sweep that has y's shape.
struct Enlarge {
  Maps x, y;
  Enlargement by;

  void run(Work& work) const {
    float* shares = work.scratch.take<float>(by.factor);
    if (work.measuring()) return;
    for (int64_t phase = 0; phase < by.factor; phase++) shares[phase] = by.share(phase);
    const View in = work.view(x, {{0, x.batch * x.height}, work.near.channels}), out = work.of_near(y);
    const int64_t parts = work.near.parts(), width = x.width, factor = by.factor;
    out.each_image([&](int64_t image, Range rows) {
      for (int64_t h = rows.first; h < rows.last; h++) {
        const Between row = by.between(h, x.height);
        const int64_t own = in.pixel(image * x.height + row.own), other = in.pixel(image * x.height + row.other), first = out.pixel(image * y.height + h);
        for (int64_t w = 0; w < width; w++)
          for (int64_t i = 0; i < parts; i++) {
            auto at = [=](int64_t column) { return towards(in[own + column][i], in[other + column][i], row.share); };
            const Part left = at(w - (w > 0)), centre = at(w), right = at(w + (w + 1 < width));
            for (int64_t phase = 0; phase < factor; phase++)
              out[first + w * factor + phase][i] = by.bilinear ? towards(centre, phase < factor / 2 ? left : right, shares[phase]) : in[own + w][i];
          }
      }
    });
  }
};
STEP(Enlarge)

struct EnlargeBackward {
  Maps dy, dx;
  Enlargement by;

  void run(Work& work) const {
    const int64_t parts = work.near.parts(), reach = by.reach();
    Part* line = work.scratch.take<Part>(dy.width * parts);
    float* weights = work.scratch.take<float>(dx.width * reach);
    if (work.measuring()) return;
    for (int64_t w = 0; w < dx.width; w++)
      for (int64_t first = by.first_under(w), s = first; s < by.last_under(w, dx.width); s++) weights[w * reach + s - first] = by.weight(s, w, dx.width);
    const View in = work.of_far(dy), out = work.of_near(dx);
    out.each_image([&](int64_t image, Range rows) {
      for (int64_t h = rows.first; h < rows.last; h++) {
        memset(line, 0, dy.width * parts * sizeof(Part));
        for (int64_t r = by.first_under(h); r < by.last_under(h, dx.height); r++) {
          const Part weight = splat(by.weight(r, h, dx.height));
          for (int64_t s = 0, first = in.pixel(image * dy.height + r); s < dy.width; s++)
            for (int64_t i = 0; i < parts; i++) line[s * parts + i] = multiply_add(in[first + s][i], weight, line[s * parts + i]);
        }
        for (int64_t w = 0; w < dx.width; w++) {
          const int64_t first = by.first_under(w), count = by.last_under(w, dx.width) - first;
          for (int64_t i = 0; i < parts; i++) {
            Part sum = {};
            for (int64_t s = 0; s < count; s++) sum = multiply_add(line[(first + s) * parts + i], splat(weights[w * reach + s]), sum);
            out[out.pixel(image * dx.height + h) + w][i] = sum;
          }
        }
      }
    });
  }
};
STEP(EnlargeBackward)

}  // namespace channels_last
