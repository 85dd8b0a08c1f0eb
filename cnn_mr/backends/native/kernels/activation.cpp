// ReLU, tanh and sigmoid, neuron by neuron. The derivatives are written in terms of the output.
#include "arguments.h"
#include "elementary.h"

enum class Function : int64_t { kRelu, kTanh, kSigmoid };

struct ActivationForward {
  Tensor x, y;
  Function function;

  void run(Team& team) const {
    const Part* in = x.parts();
    switch (function) {
      case Function::kRelu: return fill(y, team, [=](int64_t i) { return rectified(in[i]); });
      case Function::kTanh: return fill(y, team, [=](int64_t i) { return hyperbolic_tangent(in[i]); });
      case Function::kSigmoid: return fill(y, team, [=](int64_t i) { return logistic(in[i]); });
    }
  }
};
KERNEL(ActivationForward)

struct ActivationBackward {
  Tensor y, dy, dx;
  Function function;

  void run(Team& team) const {
    const Part *out = y.parts(), *gradient = dy.parts();
    switch (function) {
      case Function::kRelu: return fill(dx, team, [=](int64_t i) { return select(out[i] > 0.0f, gradient[i], Part{}); });
      case Function::kTanh: return fill(dx, team, [=](int64_t i) { return gradient[i] * (1.0f - out[i] * out[i]); });
      case Function::kSigmoid: return fill(dx, team, [=](int64_t i) { return gradient[i] * out[i] * (1.0f - out[i]); });
    }
  }
};
KERNEL(ActivationBackward)
