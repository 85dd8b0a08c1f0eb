// The activation functions. `gradient` takes the output, unless the function kKeepsInput.
#pragma once

#include "elementary.h"

enum class Function : int64_t { kNone = -1, kRelu, kTanh, kSigmoid, kRelu6, kHardSigmoid, kHardSwish, kSilu, kGelu };

INLINE Part held(Part x, float most) { return at_most(most, rectified(x)); }
INLINE Part hard_logistic(Part x) { return held(multiply_add(x, splat(1.0f / 6), splat(0.5f)), 1); }
INLINE Part bell(Part x) { return power_of_two(at_least(-126, x * x * (-1.44269504f / 2))); }

// The normal distribution's cumulative function, to within 1e-7 (Abramowitz and Stegun, 7.1.26).
INLINE Part normal(Part x, Part bell) {
  const Part t = 1.0f / multiply_add(Part(Words(x) & 0x7fffffffu), splat(0.23164189f), splat(1));
  Part series = splat(1.061405429f / 2);
  const float coefficients[] = {-1.453152027f / 2, 1.421413741f / 2, -0.284496736f / 2, 0.254829592f / 2};
  for (float coefficient : coefficients) series = multiply_add(series, t, splat(coefficient));
  const Part tail = series * t * bell;
  return select(x < 0.0f, tail, 1.0f - tail);
}

struct Identity {
  static constexpr bool kKeepsInput = false;
  static INLINE Part value(Part x) { return x; }
  static INLINE Part gradient(Part, Part dy) { return dy; }
};

struct Relu {
  static constexpr bool kKeepsInput = false;
  static INLINE Part value(Part x) { return rectified(x); }
  static INLINE Part gradient(Part y, Part dy) { return select(y > 0.0f, dy, Part{}); }
};

struct Tanh {
  static constexpr bool kKeepsInput = false;
  static INLINE Part value(Part x) { return hyperbolic_tangent(x); }
  static INLINE Part gradient(Part y, Part dy) { return dy * (1.0f - y * y); }
};

struct Sigmoid {
  static constexpr bool kKeepsInput = false;
  static INLINE Part value(Part x) { return logistic(x); }
  static INLINE Part gradient(Part y, Part dy) { return dy * y * (1.0f - y); }
};

struct Relu6 {
  static constexpr bool kKeepsInput = false;
  static INLINE Part value(Part x) { return held(x, 6); }
  static INLINE Part gradient(Part y, Part dy) { return select((y > 0.0f) & (y < 6.0f), dy, Part{}); }
};

struct HardSigmoid {
  static constexpr bool kKeepsInput = false;
  static INLINE Part value(Part x) { return hard_logistic(x); }
  static INLINE Part gradient(Part y, Part dy) { return select((y > 0.0f) & (y < 1.0f), dy * (1.0f / 6), Part{}); }
};

struct HardSwish {
  static constexpr bool kKeepsInput = true;
  static INLINE Part value(Part x) { return x * hard_logistic(x); }
  static INLINE Part gradient(Part x, Part dy) { return select(x >= 3.0f, dy, select(x > -3.0f, dy * multiply_add(x, splat(1.0f / 3), splat(0.5f)), Part{})); }
};

struct Silu {
  static constexpr bool kKeepsInput = true;
  static INLINE Part value(Part x) { return x * logistic(x); }
  static INLINE Part gradient(Part x, Part dy) {
    const Part gate = logistic(x);
    return dy * gate * multiply_add(x, 1.0f - gate, splat(1));
  }
};

struct Gelu {
  static constexpr bool kKeepsInput = true;
  static INLINE Part value(Part x) { return x * normal(x, bell(x)); }
  static INLINE Part gradient(Part x, Part dy) {
    const Part height = bell(x);
    return dy * multiply_add(x * height, splat(0.39894228f), normal(x, height));
  }
};

template <class Body>
INLINE void with_function(Function function, Body body) {
  switch (function) {
    case Function::kNone: return body(Identity());
    case Function::kRelu: return body(Relu());
    case Function::kTanh: return body(Tanh());
    case Function::kSigmoid: return body(Sigmoid());
    case Function::kRelu6: return body(Relu6());
    case Function::kHardSigmoid: return body(HardSigmoid());
    case Function::kHardSwish: return body(HardSwish());
    case Function::kSilu: return body(Silu());
    case Function::kGelu: return body(Gelu());
  }
}
