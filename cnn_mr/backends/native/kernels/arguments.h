// The types of a call's fields, as the Python side packs them, and how a kernel is exported.
#pragma once

#include "lanes.h"
#include "team.h"

// [group of 16 samples][channel][row][column]
struct Tensor {
  Lanes* data;
  int64_t batch, channels, height, width;

  int64_t groups() const { return divide_up(batch, kLanes); }
  int64_t plane() const { return height * width; }
  int64_t size() const { return channels * plane(); }
  int64_t count() const { return groups() * size(); }
  Part* parts() const { return reinterpret_cast<Part*>(data); }
};

// Sets this thread's share of the tensor's registers to value(the register's number).
template <class Value>
INLINE void fill(const Tensor& tensor, const Team& team, Value value) {
  if (team.measuring()) return;
  Part* out = tensor.parts();
  Range elements = team.share(tensor.count());
  for (int64_t i = elements.first * kParts; i < elements.last * kParts; i++) out[i] = value(i);
}

// A whole vector is aligned and padded to whole lanes. A slice of one is neither.
template <class T>
struct Vector {
  T* data;
  int64_t size;

  T& operator[](int64_t i) const { return data[i]; }
  Part* parts() const { return reinterpret_cast<Part*>(data); }
};

struct Cursor : Vector<int32_t> {
  int64_t step() const { return data[0]; }
  int64_t first(int64_t batch) const { return step() * batch; }
  int64_t count(int64_t batch) const { return smaller(batch, data[1] - first(batch)); }
};

// One sample's row of `augmentations`.
struct Augment {
  int32_t down, right, mirror, blank_rows, blank_columns, hole_top, hole_left, hole_size, seed;
};

struct Window {
  int64_t height, width, stride_y, stride_x, top, left, dilation_y, dilation_x;

  // From the first window's first tap to the last one's last, if there are this many windows.
  int64_t rows_under(int64_t windows) const { return (windows - 1) * stride_y + (height - 1) * dilation_y + 1; }
  int64_t columns_under(int64_t windows) const { return (windows - 1) * stride_x + (width - 1) * dilation_x + 1; }
};

enum class Pooling : int64_t { kMax, kAverage, kAverageInside };

#define EXPORT extern "C" __attribute__((visibility("default")))

// The export is false if Python packed another struct than this one.
#define EXPORT_RUN(Call, Context)                                               \
  EXPORT bool run_##Call(const void* fields, int64_t bytes, Context& context) { \
    if (bytes != sizeof(Call)) return false;                                    \
    Call call;                                                                  \
    memcpy(&call, fields, sizeof(Call));                                        \
    call.run(context);                                                          \
    return true;                                                                \
  }

// A call has `void run(Team&) const`, which takes its temporary memory and returns at once if the team is measuring.
#define KERNEL(Call) EXPORT_RUN(Call, Team)
