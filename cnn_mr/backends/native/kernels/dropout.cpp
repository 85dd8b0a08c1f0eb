// Dropout and stochastic depth. The mask is a hash, so the backward pass makes it again instead of reading it.
// x, y: [G][neuron], where each element is 16 samples.
#include "arguments.h"

// MurmurHash3's finaliser.
INLINE Words mixed(Words bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return bits ^ bits >> 16;
}

struct DropoutMask {
  Cursor cursor;
  Vector<Augment> augmentations;
  Tensor x, y;
  int64_t layer, threshold;
  double scale;
  int64_t whole;

  void run(Team& team) const {
    if (team.measuring()) return;
    const int64_t first = cursor.first(x.batch), count = cursor.count(x.batch);
    const int32_t least = threshold;
    const float factor = scale;
    const uint32_t spread = whole ? 0 : 0x9e3779b9u;
    team.share(x.groups(), x.size(), [&](int64_t g, Range neurons) {
      for (int p = 0; p < kParts; p++) {
        const int64_t sample = g * kLanes + p * kWidth;
        Words seeds = {};
        for (int i = 0; i < smaller<int64_t>(kWidth, count - sample); i++) seeds[i] = augmentations[first + sample + i].seed;
        const Words keys = mixed(mixed(seeds) + uint32_t(layer));
        const IntPart present = before(sample, count);
        const Lanes* in = x.data + g * x.size();
        Lanes* out = y.data + g * x.size();
        for (int64_t i = neurons.first; i < neurons.last; i++) {
          IntPart draw = (IntPart)(mixed(keys + uint32_t(i) * spread) >> 8);
          out[i].part[p] = select(present & (draw >= least), in[i].part[p] * factor, Part{});
        }
      }
    });
  }
};
KERNEL(DropoutMask)
