// The product of a tensor and a gate, which is repeated over the channels or over the neurons if it has only one.
// x, y: [G][C][H][W]   gate: [G][C or 1][H or 1][W or 1], where each element is 16 samples.
#include "arguments.h"

inline Lanes* map_of(const Tensor& tensor, int64_t g, int64_t c) {
  return tensor.data + g * tensor.size() + (tensor.channels > 1 ? c : 0) * tensor.plane();
}

struct MultiplyTensors {
  Tensor x, gate, y;

  void run(Team& team) const {
    if (team.measuring()) return;
    const int64_t step = gate.plane() > 1, neurons = x.plane();
    team.share(x.groups(), x.channels, [&](int64_t g, Range channels) {
      for (int64_t c = channels.first; c < channels.last; c++) {
        const Lanes *in = map_of(x, g, c), *factors = map_of(gate, g, c);
        Lanes* out = map_of(y, g, c);
        for (int64_t i = 0; i < neurons; i++)
          UNROLL for (int p = 0; p < kParts; p++) out[i].part[p] = in[i].part[p] * factors[i * step].part[p];
      }
    });
  }
};
KERNEL(MultiplyTensors)

struct GateGradient {
  Tensor x, dy, dgate;

  void run(Team& team) const {
    if (team.measuring()) return;
    const int64_t channels = x.channels / dgate.channels, neurons = x.plane() / dgate.plane(), plane = x.plane();
    team.share(x.groups(), dgate.size(), [&](int64_t g, Range gates) {
      for (int64_t at = gates.first; at < gates.last; at++) {
        const int64_t first = g * x.size() + at / dgate.plane() * plane + at % dgate.plane();
        Lanes sum = {};
        for (int64_t c = 0; c < channels; c++)
          for (int64_t i = first + c * plane, end = i + neurons; i < end; i++)
            UNROLL for (int p = 0; p < kParts; p++) sum.part[p] = multiply_add(x.data[i].part[p], dy.data[i].part[p], sum.part[p]);
        dgate.data[g * dgate.size() + at] = sum;
      }
    });
  }
};
KERNEL(GateGradient)
