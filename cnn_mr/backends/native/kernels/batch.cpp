// Moves a batch of samples into the lanes, and their scores out again.
// pixels: [image][C][H][W]   order: [sample]   augmentations: [sample]
// y: [G][C][H][W], where each element is 16 samples.
#include "arguments.h"

struct LoadBatch {
  Cursor cursor;
  Vector<uint8_t> pixels;
  Vector<int32_t> order;
  Vector<Augment> augmentations;
  Vector<float> scale, offset;
  Tensor y;

  void run(Team& team) const {
    // Transposing bytes and then widening whole registers is faster than scattering floats.
    uint8_t* transposed = team.local.take<uint8_t>(y.plane() * kLanes);
    if (team.measuring()) return;
    team.share(y.groups(), y.channels, [&](int64_t g, Range channels) {
      int64_t first = cursor.first(y.batch) + g * kLanes;
      int64_t present = smaller<int64_t>(kLanes, cursor.count(y.batch) - g * kLanes);
      for (int64_t c = channels.first; c < channels.last; c++) {
        for (int64_t lane = 0; lane < present; lane++) interleave(first + lane, c, transposed + lane);
        Lanes* out = y.data + g * y.size() + c * y.plane();
        widen(transposed, &out[0][0], y.plane() * kLanes, scale[c], offset[c]);
        for (int64_t lane = 0; lane < present; lane++) blank(augmentations[first + lane], out, lane);
        for (int64_t lane = present < 0 ? 0 : present; lane < kLanes; lane++)
          for (int64_t i = 0; i < y.plane(); i++) out[i][lane] = 0;
      }
    });
  }

  void interleave(int64_t sample, int64_t c, uint8_t* __restrict to) const {
    const int64_t height = y.height, width = y.width, down = augmentations[sample].down, right = augmentations[sample].right;
    const bool mirror = augmentations[sample].mirror;
    const uint8_t* image = pixels.data + order[sample] * y.size() + c * y.plane();
    int64_t begin = clamp(right, width + 1), end = clamp(width + right, width + 1);
    for (int64_t row = 0; row < height; row++, to += width * kLanes) {
      const uint8_t* from = image + clamp(row - down, height) * width;
      for (int64_t i = 0; i < begin; i++) to[i * kLanes] = from[mirror ? width - 1 : 0];
      if (mirror) {
        UNROLL for (int64_t i = begin; i < end; i++) to[i * kLanes] = from[width - 1 - i + right];
      } else {
        UNROLL for (int64_t i = begin; i < end; i++) to[i * kLanes] = from[i - right];
      }
      for (int64_t i = end; i < width; i++) to[i * kLanes] = from[mirror ? 0 : width - 1];
    }
  }

  void blank(const Augment& how, Lanes* channel, int64_t lane) const {
    auto clear = [&](int64_t top, int64_t left, int64_t bottom, int64_t right) {
      left = clamp(left, y.width + 1), right = clamp(right, y.width + 1);
      for (int64_t row = clamp(top, y.height + 1); row < smaller(bottom, y.height); row++)
        for (int64_t column = left; column < right; column++) channel[row * y.width + column][lane] = 0;
    };
    if (how.blank_rows > 0) clear(0, 0, how.blank_rows, y.width);
    if (how.blank_rows < 0) clear(y.height + how.blank_rows, 0, y.height, y.width);
    if (how.blank_columns > 0) clear(0, 0, y.height, how.blank_columns);
    if (how.blank_columns < 0) clear(0, y.width + how.blank_columns, y.height, y.width);
    clear(how.hole_top, how.hole_left, how.hole_top + how.hole_size, how.hole_left + how.hole_size);
  }

  static void widen(const uint8_t* __restrict from, float* __restrict to, int64_t count, float scale, float offset) {
    for (int64_t i = 0; i < count; i++) to[i] = from[i] * scale + offset;
  }
};
KERNEL(LoadBatch)

struct LoadFeatures {
  Cursor cursor;
  Vector<float> features;
  Vector<int32_t> order;
  Tensor y;

  void run(Team& team) const {
    if (team.measuring()) return;
    const int64_t first = cursor.first(y.batch), count = cursor.count(y.batch), size = y.size();
    team.share(y.groups(), size, [&](int64_t g, Range neurons) {
      for (int64_t n = g * kLanes; n < (g + 1) * kLanes; n++)
        for (int64_t i = neurons.first; i < neurons.last; i++)
          y.data[g * size + i][n % kLanes] = n < count ? features[order[first + n] * size + i] : 0;
    });
  }
};
KERNEL(LoadFeatures)

struct StoreScores {
  Cursor cursor;
  Tensor x;
  Vector<float> scores;

  void run(Team& team) const {
    if (team.measuring() || team.thread) return;
    for (int64_t n = 0; n < cursor.count(x.batch); n++)
      for (int64_t k = 0; k < x.size(); k++)
        scores[(cursor.first(x.batch) + n) * x.size() + k] = x.data[n / kLanes * x.size() + k][n % kLanes];
  }
};
KERNEL(StoreScores)

struct NextBatch {
  Cursor cursor;

  void run(Team& team) const {
    if (!team.measuring() && !team.thread) cursor[0]++;
  }
};
KERNEL(NextBatch)
