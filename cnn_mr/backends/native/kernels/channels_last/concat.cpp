// Concatenation, and its backward pass.
#include "maps.h"

namespace channels_last {

// As CopyChannels.
struct CopyPixelChannels {
  Cursor cursor;
  Maps x, y;
  int64_t shift;

  void run(Team& team) const {
    if (team.measuring()) return;
    const int64_t first = shift < 0 ? -shift : 0, last = smaller(y.channels, x.channels - shift);
    const Range pixels = team.share(cursor.count(y.batch) * y.height * y.width);
    for (int64_t pixel = pixels.first; pixel < pixels.last; pixel++)
      memcpy(y.data + pixel * y.pitch + first, x.data + pixel * x.pitch + first + shift, (last - first) * sizeof(float));
  }
};
KERNEL(CopyPixelChannels)

}  // namespace channels_last
