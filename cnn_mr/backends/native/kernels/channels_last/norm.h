// What the kernels of normalisations pass to each other.
#pragma once

#include "maps.h"

namespace channels_last {

enum Coefficient { kScale, kShift, kMean, kInverse, kSlope, kOffset, kCoefficients };

// [coefficient][channel, padded to whole lanes]. It may be empty.
struct Coefficients : Vector<float> {
  float& at(Coefficient which, int64_t channel) const { return data[which * (size / kCoefficients) + channel]; }
  const Part* row(Coefficient which, const Region& region) const {
    return size ? reinterpret_cast<const Part*>(&at(which, region.channels.first)) : nullptr;
  }
};

// Two numbers for each channel of each strip of some maps: [strip][2][block of channels].
struct StripSums {
  Maps memory;
  int64_t channels, height, width;

  int64_t blocks() const { return divide_up(channels, kLanes); }
  int64_t strips() const { return divide_up(height, kStripRows); }
  Lanes* at(int64_t strip, int which, int64_t block) const { return memory.lanes() + (strip * 2 + which) * blocks() + block; }
};

}  // namespace channels_last
