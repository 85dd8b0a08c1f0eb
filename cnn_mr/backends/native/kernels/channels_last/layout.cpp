// Brings feature maps into the channels-last layout, from a block's bytes or from the lanes, and back to the lanes.
#include "../transpose.h"
#include "maps.h"

namespace channels_last {

// As LoadBatch.
struct LoadPixels {
  Cursor cursor;
  Vector<uint8_t> pixels;
  Vector<int32_t> order;
  Vector<Augment> augmentations;
  Vector<float> scale, offset;
  Maps y;

  void run(Team& team) const {
    float* planes = team.local.take<float>(y.channels * y.width);
    if (team.measuring()) return;
    team.share(cursor.count(y.batch), y.height, [&](int64_t image, Range rows) {
      for (int64_t row = rows.first; row < rows.last; row++) load_row(cursor.first(y.batch) + image, row, planes, y.data + (image * y.height + row) * y.width * y.pitch);
    });
  }

  void load_row(int64_t sample, int64_t row, float* __restrict planes, float* __restrict out) const {
    const Augment how = augmentations[sample];
    const int64_t width = y.width, pitch = y.pitch, begin = clamp(how.right, width + 1), end = clamp(width + how.right, width + 1);
    for (int64_t c = 0; c < y.channels; c++) {
      const uint8_t* __restrict from = pixels.data + ((order[sample] * y.channels + c) * y.height + clamp(row - how.down, y.height)) * width;
      float* __restrict to = planes + c * width;
      auto value = [=, factor = scale[c], shift = offset[c]](int64_t column) { return from[column] * factor + shift; };
      for (int64_t i = 0; i < begin; i++) to[i] = value(how.mirror ? width - 1 : 0);
      if (how.mirror)
        for (int64_t i = begin; i < end; i++) to[i] = value(width - 1 - i + how.right);
      else
        for (int64_t i = begin; i < end; i++) to[i] = value(i - how.right);
      for (int64_t i = end; i < width; i++) to[i] = value(how.mirror ? 0 : width - 1);
    }
    auto interleave = [=](int64_t channels, int64_t apart) __attribute__((always_inline)) {
      for (int64_t i = 0; i < width; i++)
        for (int64_t c = 0; c < channels; c++) out[i * apart + c] = planes[c * width + i];
    };
    pitch == 3 ? interleave(3, 3) : interleave(y.channels, pitch);  // With constants, the compiler shuffles whole registers.
    auto clear = [=](int64_t left, int64_t right) {
      left = clamp(left, width + 1), right = clamp(right, width + 1);
      if (left < right) memset(out + left * pitch, 0, (right - left) * pitch * sizeof(float));
    };
    if (row < how.blank_rows || row >= y.height + how.blank_rows) clear(0, width);
    clear(0, how.blank_columns), clear(width + how.blank_columns, width);
    if (row >= how.hole_top && row < how.hole_top + how.hole_size) clear(how.hole_left, how.hole_left + how.hole_size);
  }
};
KERNEL(LoadPixels)

// Calls body(the first image's channels at a pixel, the same in the lanes, images, channels) for 16 or fewer of each.
template <class Body>
INLINE void each_square(const Maps& maps, const Maps& lanes, int64_t count, const Team& team, Body body) {
  if (team.measuring()) return;
  const int64_t plane = maps.height * maps.width;
  team.share(divide_up(maps.batch, kLanes), plane, [&](int64_t g, Range pixels) {
    const int64_t images = larger<int64_t>(0, smaller<int64_t>(kLanes, count - g * kLanes));
    for (int64_t c = 0; c < maps.channels; c += kLanes)
      for (int64_t pixel = pixels.first; pixel < pixels.last; pixel++)
        body(maps.data + (g * kLanes * plane + pixel) * maps.pitch + c, lanes.lanes() + (g * maps.channels + c) * plane + pixel, images,
             smaller<int64_t>(kLanes, maps.channels - c));
  });
}

// Samples that the batch lacks get zeros.
struct ToLanes {
  Cursor cursor;
  Maps x, y;

  void run(Team& team) const {
    const int64_t plane = x.height * x.width;
    each_square(x, y, cursor.count(x.batch), team, [&](const float* from, Lanes* to, int64_t images, int64_t channels) {
      Lanes by_image[kLanes], by_channel[kLanes];
      for (int64_t i = 0; i < images; i++) memcpy(&by_image[i], from + i * plane * x.pitch, sizeof(Lanes));
      transpose_lanes(by_image, 1, images, by_channel, 1);
      for (int64_t c = 0; c < channels; c++) to[c * plane] = by_channel[c];
    });
  }
};
KERNEL(ToLanes)

struct FromLanes {
  Cursor cursor;
  Maps x, y;

  void run(Team& team) const {
    const int64_t plane = y.height * y.width;
    each_square(y, x, cursor.count(y.batch), team, [&](float* to, const Lanes* from, int64_t images, int64_t channels) {
      Lanes by_image[kLanes];
      transpose_lanes(from, plane, channels, by_image, 1);
      for (int64_t i = 0; i < images; i++) memcpy(to + i * plane * y.pitch, &by_image[i], channels * sizeof(float));
    });
  }
};
KERNEL(FromLanes)

}  // namespace channels_last
