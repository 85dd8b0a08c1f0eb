// A dense layer for one sample, with its units in the lanes. It gives the bits of DenseForward.
#include "filters.h"

namespace channels_last {

struct DenseOfOne {
  Maps x, packed;
  Vector<float> b;
  Maps y;
  Filters filters;

  void run(Team& team) const {
    float* inputs = team.local.take<float>(x.channels);
    Lanes* sums = team.local.take<Lanes>(y.blocks());
    if (team.measuring()) return;
    const Range blocks = team.share(y.blocks());
    Ahead nothing;
    for (int64_t i = 0; i < x.channels; i++) inputs[i] = x.of_sample(0, i);
    multiply(Rows{inputs, 0}, filters.of(packed).from(0, blocks.first), 1, x.channels, blocks.count(), Blocks::zeros(), {sums, 0, 1}, nothing);
    for (int64_t k = blocks.first * kLanes; k < smaller(blocks.last * kLanes, y.channels); k++)
      y.lanes()[k] = {}, y.of_sample(0, k) = sums[k / kLanes - blocks.first][k % kLanes] + b[k];
  }
};
KERNEL(DenseOfOne)

}  // namespace channels_last
