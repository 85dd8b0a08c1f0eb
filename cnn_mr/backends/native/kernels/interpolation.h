// Where the rows or the columns of an enlarged feature map lie among those of the small one.
#pragma once

#include "lanes.h"

// An output lies in its `own` input, and takes a `share` of the neighbour on its `side`. At an edge, that is itself.
struct Between {
  int64_t own, other;
  float share;
};

struct Enlargement {
  int64_t factor, bilinear;

  // Of the `phase`th output in an input.
  int64_t side(int64_t phase) const { return 2 * phase + 1 < factor ? -1 : 1; }
  float share(int64_t phase) const { return bilinear ? float((2 * phase + 1 - factor) * side(phase)) / (2 * factor) : 0; }

  Between between(int64_t output, int64_t inputs) const {
    const int64_t own = output / factor, phase = output % factor;
    return {own, bilinear ? clamp(own + side(phase), inputs) : own, share(phase)};
  }

  // The outputs that depend on an input, and by how much.
  int64_t margin() const { return bilinear ? factor / 2 : 0; }
  int64_t reach() const { return factor + 2 * margin(); }
  int64_t first_under(int64_t input) const { return larger<int64_t>(0, input * factor - margin()); }
  int64_t last_under(int64_t input, int64_t inputs) const { return smaller(inputs * factor, (input + 1) * factor + margin()); }
  float weight(int64_t output, int64_t input, int64_t inputs) const {
    const Between at = between(output, inputs);
    return at.own != input ? at.share : at.other != input ? 1 - at.share : 1;
  }
};

INLINE Part towards(Part own, Part other, float share) { return multiply_add(other - own, splat(share), own); }
