// Slices and shuffles of channels, and their backward passes.
// x: [G][C][H][W]   y: [G][K][H][W], where each element is 16 samples.
#include "arguments.h"

struct TakeChannels {
  Tensor x, y;
  int64_t shift, groups;

  void run(Team& team) const {
    if (team.measuring()) return;
    const int64_t bytes = y.plane() * sizeof(Lanes);
    team.share(y.groups(), y.channels, [&](int64_t g, Range channels) {
      for (int64_t k = channels.first; k < channels.last; k++) {
        const int64_t c = shift + k % groups * (x.channels / groups) + k / groups;
        void* out = y.data + g * y.size() + k * y.plane();
        if (c >= 0 && c < x.channels) memcpy(out, x.data + g * x.size() + c * x.plane(), bytes);
        else memset(out, 0, bytes);
      }
    });
  }
};
KERNEL(TakeChannels)
