// Activations, neuron by neuron. A slope is written in terms of the output y where it can be, and else of the input x.
#include "arguments.h"
#include "elementary.h"

enum class Function : int64_t { kRelu, kTanh, kSigmoid, kRelu6, kHardSigmoid, kHardSwish, kSilu, kGelu };

INLINE Part held(Part x, float most) { return select(x > most, splat(most), rectified(x)); }
INLINE Part hard_logistic(Part x) { return held(x * (1.0f / 6) + 0.5f, 1); }
INLINE Part bell(Part x) { return exponential(x * x * -0.5f); }

// The normal distribution's cumulative function, to within 1e-7 (Abramowitz and Stegun, 7.1.26).
INLINE Part normal(Part x, Part bell) {
  const Part t = 1.0f / multiply_add(select(x < 0.0f, -x, x), splat(0.23164189f), splat(1));
  Part series = splat(1.061405429f / 2);
  const float coefficients[] = {-1.453152027f / 2, 1.421413741f / 2, -0.284496736f / 2, 0.254829592f / 2};
  for (float coefficient : coefficients) series = multiply_add(series, t, splat(coefficient));
  const Part tail = series * t * bell;
  return select(x < 0.0f, tail, 1.0f - tail);
}

struct ActivationForward {
  Tensor x, y;
  Function function;

  void run(Team& team) const {
    auto apply = [&](auto formula) { fill(y, team, [=, in = x.parts()](int64_t i) { return formula(in[i]); }); };
    switch (function) {
      case Function::kRelu: return apply([](Part x) { return rectified(x); });
      case Function::kTanh: return apply([](Part x) { return hyperbolic_tangent(x); });
      case Function::kSigmoid: return apply([](Part x) { return logistic(x); });
      case Function::kRelu6: return apply([](Part x) { return held(x, 6); });
      case Function::kHardSigmoid: return apply([](Part x) { return hard_logistic(x); });
      case Function::kHardSwish: return apply([](Part x) { return x * hard_logistic(x); });
      case Function::kSilu: return apply([](Part x) { return x * logistic(x); });
      case Function::kGelu: return apply([](Part x) { return x * normal(x, bell(x)); });
    }
  }
};
KERNEL(ActivationForward)

struct ActivationBackward {
  Tensor kept, dy, dx;
  Function function;

  void run(Team& team) const {
    auto apply = [&](auto formula) {
      fill(dx, team, [=, values = kept.parts(), gradients = dy.parts()](int64_t i) { return formula(values[i], gradients[i]); });
    };
    switch (function) {
      case Function::kRelu: return apply([](Part y, Part dy) { return select(y > 0.0f, dy, Part{}); });
      case Function::kTanh: return apply([](Part y, Part dy) { return dy * (1.0f - y * y); });
      case Function::kSigmoid: return apply([](Part y, Part dy) { return dy * y * (1.0f - y); });
      case Function::kRelu6: return apply([](Part y, Part dy) { return select((y > 0.0f) & (y < 6.0f), dy, Part{}); });
      case Function::kHardSigmoid:
        return apply([](Part y, Part dy) { return select((y > 0.0f) & (y < 1.0f), dy * (1.0f / 6), Part{}); });
      case Function::kHardSwish:
        return apply([](Part x, Part dy) { return select(x >= 3.0f, dy, select(x > -3.0f, dy * (x * (1.0f / 3) + 0.5f), Part{})); });
      case Function::kSilu:
        return apply([](Part x, Part dy) {
          const Part gate = logistic(x);
          return dy * gate * (1.0f + x * (1.0f - gate));
        });
      case Function::kGelu:
        return apply([](Part x, Part dy) {
          const Part height = bell(x);
          return dy * (normal(x, height) + x * height * 0.39894228f);
        });
    }
  }
};
KERNEL(ActivationBackward)
