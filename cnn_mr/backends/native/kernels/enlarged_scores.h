// Enlarges a sample's scores a row at a time, for the kernels of masks in both layouts.
//
// There may be only two classes, so the lanes hold 16 columns of the small maps. Each column has `factor` pixels of an
// enlarged row, its phases, and a register holds one phase of its columns.
#pragma once

#include "arguments.h"
#include "interpolation.h"

// A batch of small maps, in either layout.
struct Scores {
  float* data;
  int64_t batch, classes, height, width;
  int64_t group_stride, sample_stride, class_stride, pixel_stride;

  float* row(int64_t sample, int64_t h, int64_t k) const {
    return data + sample / kLanes * group_stride + sample % kLanes * sample_stride + h * width * pixel_stride + k * class_stride;
  }
  int64_t blocks() const { return divide_up(width, kLanes); }
};

// One row of each class's map, with a margin on both sides.
class ClassRows {
 public:
  ClassRows(const Scores& x, Scratch& scratch) : pitch_((x.blocks() + 2) * kLanes), size_(x.classes * pitch_), data_(scratch.take<float>(size_)) {}

  float* operator[](int64_t k) const { return data_ + k * pitch_ + kLanes; }
  Part& at(int64_t k, int64_t column) const { return *reinterpret_cast<Part*>((*this)[k] + column); }
  Part unaligned(int64_t k, int64_t column) const {
    Part part;
    memcpy(&part, (*this)[k] + column, sizeof(part));
    return part;
  }
  Part* parts() const { return reinterpret_cast<Part*>(data_); }
  int64_t count() const { return size_ / kWidth; }
  void clear() const { memset(data_, 0, size_ * sizeof(float)); }

 private:
  int64_t pitch_, size_;
  float* data_;
};

// Gap g has the enlarged rows that lie between the small rows g - 1 and g. The first and last lie beyond the edges.
class EnlargedScores {
 public:
  EnlargedScores(const Scores& x, int64_t factor, Scratch& scratch)
      : x_(x), by_{factor, true}, upper_(x, scratch), lower_(x, scratch), line_(x, scratch) {}

  // Calls body(enlarged row, the lower row's share in it). Meanwhile `each_class` gives that row's scores.
  template <class Body>
  INLINE void each_row(int64_t sample, int64_t gap, Body body) const {
    load(sample, clamp(gap - 1, x_.height), upper_), load(sample, clamp(gap, x_.height), lower_);
    const int64_t factor = by_.factor, first = (gap - 1) * factor + factor / 2;
    for (int64_t row = larger<int64_t>(first, 0); row < smaller(first + factor, x_.height * factor); row++) {
      const float share = float(2 * row + 1 - (2 * gap - 1) * factor) / (2 * factor);
      Part *line = line_.parts(), *upper = upper_.parts(), *lower = lower_.parts();
      for (int64_t i = 0, count = line_.count(); i < count; i++) line[i] = towards(upper[i], lower[i], share);
      body(row, share);
    }
  }

  // Calls body(class, its scores) for one phase of a register's columns.
  template <class Body>
  INLINE void each_class(int64_t column, int64_t phase, Body body) const {
    const ClassRows line = line_;
    const int64_t other = column + by_.side(phase);
    const float share = by_.share(phase);
    for (int32_t k = 0, classes = x_.classes; k < classes; k++) body(k, towards(line.at(k, column), line.unaligned(k, other), share));
  }

 private:
  // The edges are repeated.
  void load(int64_t sample, int64_t h, const ClassRows& rows) const {
    const int64_t width = x_.width, stride = x_.pixel_stride, end = (x_.blocks() + 1) * kLanes;
    for (int64_t k = 0; k < x_.classes; k++) {
      const float* __restrict from = x_.row(sample, h, k);
      float* __restrict to = rows[k];
      for (int64_t w = -kLanes; w < 0; w++) to[w] = from[0];
      for (int64_t w = 0; w < width; w++) to[w] = from[w * stride];
      for (int64_t w = width; w < end; w++) to[w] = from[(width - 1) * stride];
    }
  }

  const Scores x_;
  const Enlargement by_;
  const ClassRows upper_, lower_, line_;
};
