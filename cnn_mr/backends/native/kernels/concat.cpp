// Concatenation, and its backward pass.
// x: [G][C][H][W]   y: [G][K][H][W], where each element is 16 samples.
#include "arguments.h"

struct CopyChannels {
  Tensor x, y;
  int64_t shift;

  void run(Team& team) const {
    if (team.measuring()) return;
    const int64_t first = shift < 0 ? -shift : 0, last = smaller(y.channels, x.channels - shift);
    team.share(y.groups(), last - first, [&](int64_t g, Range channels) {
      const int64_t c = first + channels.first;
      memcpy(y.data + g * y.size() + c * y.plane(), x.data + g * x.size() + (c + shift) * x.plane(),
             channels.count() * y.plane() * sizeof(Lanes));
    });
  }
};
KERNEL(CopyChannels)
