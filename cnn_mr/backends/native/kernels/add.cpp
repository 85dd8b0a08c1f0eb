// The sum of two tensors, neuron by neuron.
#include "arguments.h"

struct AddTensors {
  Tensor a, b, y;
  int64_t relu;

  void run(Team& team) const {
    fill(y, team, [one = a.parts(), other = b.parts(), relu = relu](int64_t i) { return rectified(one[i] + other[i], relu); });
  }
};
KERNEL(AddTensors)
