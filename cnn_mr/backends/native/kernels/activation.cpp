// Activations, neuron by neuron.
#include "arguments.h"
#include "functions.h"

struct ActivationForward {
  Tensor x, y;
  Function function;

  void run(Team& team) const {
    with_function(function, [&](auto formula) { fill(y, team, [=, in = x.parts()](int64_t i) { return formula.value(in[i]); }); });
  }
};
KERNEL(ActivationForward)

struct ActivationBackward {
  Tensor kept, dy, dx;
  Function function;

  void run(Team& team) const {
    with_function(function, [&](auto formula) {
      fill(dx, team, [=, values = kept.parts(), gradients = dy.parts()](int64_t i) { return formula.gradient(values[i], gradients[i]); });
    });
  }
};
KERNEL(ActivationBackward)
