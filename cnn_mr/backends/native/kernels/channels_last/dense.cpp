// A dense layer for one sample, with its units in the lanes. It gives the bits of DenseForward.
#include "filters.h"

namespace channels_last {

struct DenseOfOne {
  Maps x, packed;
  Vector<float> b;
  Maps y;
  Filters filters;

  void run(Team& team) const {
    float* inputs = team.own.take<float>(x.channels);
    Lanes* sums = team.own.take<Lanes>(y.blocks());
    if (team.measuring()) return;
    const Range mine = team.share(y.blocks());
    Ahead nothing;
    for (int64_t i = 0; i < x.channels; i++) inputs[i] = x.of_sample(0, i);
    multiply(Rows{inputs, 0}, filters.of(packed).from(0, mine.first), 1, x.channels, mine.count(), Blocks::zeros(), {sums, 0, 1}, nothing);
    for (int64_t k = mine.first * kLanes; k < smaller(mine.last * kLanes, y.channels); k++)
      y.lanes()[k] = {}, y.of_sample(0, k) = sums[k / kLanes - mine.first][k % kLanes] + b[k];
  }
};
KERNEL(DenseOfOne)

}  // namespace channels_last
