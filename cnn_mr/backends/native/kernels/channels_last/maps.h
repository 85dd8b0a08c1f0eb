// The arguments of the kernels that put channels in the lanes, and how a step of a sweep is exported.
#pragma once

#include "../arguments.h"
#include "ahead.h"

namespace channels_last {

// Sums over pixels are first taken over strips of this many rows of one image.
constexpr int64_t kStripRows = 4;

INLINE Part load(const float* from) {
  Part part;
  memcpy(&part, from, sizeof(part));
  return part;
}

// Moves a pointer in a way that the compiler cannot follow, or it would keep each of its offsets on the stack.
template <class T>
INLINE void advance(T*& pointer, int64_t by) {
  pointer += by;
  asm("" : "+r"(pointer));
}

// [image][row][column][channel]. Pixels lie `pitch` floats apart, and what follows a pixel's channels may be anything.
// A band holds only the region that a thread is working on, at `band` floats into the thread's own memory.
struct Maps {
  float* data;
  int64_t band, batch, channels, height, width, pitch;

  explicit operator bool() const { return channels; }
  int64_t blocks() const { return divide_up(channels, kLanes); }
  Lanes* lanes() const { return reinterpret_cast<Lanes*>(data); }

  // In a tensor of one pixel, which has samples in the lanes.
  float& of_sample(int64_t sample, int64_t channel) const { return lanes()[sample / kLanes * channels + channel][sample % kLanes]; }
};

// Rows are numbered through the whole batch. Channels begin at a multiple of 16.
struct Region {
  Range rows, channels;

  int64_t first_block() const { return channels.first / kLanes; }
  int64_t blocks() const { return divide_up(channels.count(), kLanes); }
  int64_t parts() const { return blocks() * kParts; }
};

// A region of some maps. Its pixels and channels are counted from the region's first.
struct View {
  float* data;
  int64_t pitch, height, width;
  Region region;

  int64_t pixels() const { return region.rows.count() * width; }
  Part* operator[](int64_t pixel) const { return reinterpret_cast<Part*>(data + pixel * pitch); }
  int64_t pixel(int64_t row) const { return (row - region.rows.first) * width; }

  // The first pixel of one of an image's rows, or null if that lies outside the image or the region.
  float* row(int64_t image, int64_t h) const {
    const int64_t row = image * height + h;
    return h < 0 || h >= height || row < region.rows.first || row >= region.rows.last ? nullptr : data + pixel(row) * pitch;
  }

  // Calls body(image, Range of its rows).
  template <class Body>
  INLINE void each_image(Body body) const {
    for (int64_t row = region.rows.first; row < region.rows.last;) {
      const int64_t image = row / height, last = smaller(region.rows.last, (image + 1) * height);
      body(image, Range{row - image * height, last - image * height});
      row = last;
    }
  }

  // Calls body(the strip's number in the batch, Range of its pixels).
  template <class Body>
  INLINE void each_strip(Body body) const {
    each_image([&](int64_t image, Range rows) {
      for (int64_t h = rows.first; h < rows.last; h += kStripRows)
        body(image * divide_up(height, kStripRows) + h / kStripRows,
             Range{pixel(image * height + h), pixel(image * height + smaller(h + kStripRows, height))});
    });
  }
};

// What a thread does at once. No other item has the same `near` region, while `far` is what its windows reach on the
// other side of the layer. Weight gradients are added to a `slot`, which the item that `starts` it overwrites.
struct Item {
  Region near, far;
  int64_t slot, starts;
};

struct Work : Item {
  float* bands;
  Scratch scratch;
  Ahead& ahead;

  bool measuring() const { return scratch.is_empty(); }

  View view(const Maps& maps, const Region& region) const {
    float* data = maps.data ? maps.data + region.rows.first * maps.width * maps.pitch + region.channels.first
                  : maps && bands ? bands + maps.band : nullptr;
    return {data, maps.pitch, maps.height, maps.width, region};
  }
  View of_near(const Maps& maps) const { return view(maps, near); }
  View of_far(const Maps& maps) const { return view(maps, far); }
};

}  // namespace channels_last

// A step has `void run(Work&) const`. Otherwise it is like a KERNEL.
#define STEP(Step) EXPORT_RUN(Step, Work)
