// PixelCrossEntropyLoss, in both layouts.
// x, dx: each sample's [classes][h][w]   labels: [sample of the block][h * factor][w * factor]
//
// Every sum is first taken over a gap between two small rows. A row of dx is the sum of what its two gaps give it, so
// a thread also computes the gap that it shares with the next thread, and their number cannot change the bits.
#pragma once

#include "elementary.h"
#include "enlarged_scores.h"

class PixelLoss {
 public:
  struct Fields {
    Cursor cursor;
    const uint8_t* labels;
    Scores x, dx;
    float* losses;
    int64_t mean;
    const float* alpha;
    int64_t factor;
    double dice;
  };

  PixelLoss(const Fields& fields, Team& team)
      : call(fields), team(team), scores(call.x, call.factor, team.local),
        surprises(team.shared.take<float>(call.x.batch * gaps)),
        overlaps(team.shared.take<Overlap<float>>(call.dice ? call.x.batch * gaps * classes : 0)),
        labels(team.local.take<int32_t>(call.factor * columns)), weights(team.local.take<float>(call.factor * columns)),
        powers(team.local.take<Part>(classes)), sums(team.local.take<Overlap<Lanes>>(classes)), slopes(team.local.take<Slope>(classes)),
        left(call.x, team.local), centre(call.x, team.local), right(call.x, team.local), upper(call.x, team.local), lower(call.x, team.local) {}

  void run() {
    if (team.measuring()) return;
    const int64_t count = call.cursor.count(call.x.batch);
    const double pixels = call.x.height * call.x.width * call.factor * call.factor;
    for (int64_t label = 0; label < 256; label++) alpha[label] = label < classes ? call.alpha[label] : 0;
    if (call.dice) {
      team.share(count, gaps, [&](int64_t sample, Range range) {
        for (int64_t gap = range.first; gap < range.last; gap++) add_overlaps(sample, gap);
      });
      team.wait();
    }
    team.share(count, call.x.height, [&](int64_t sample, Range rows) {
      if (call.dice) find_slopes(sample);
      lower.clear();
      for (int64_t gap = rows.first; gap <= rows.last; gap++) {
        const float surprise = call.dice ? differentiate(sample, gap, Always()) : differentiate(sample, gap, Never());
        if (gap > rows.first || !gap) surprises[sample * gaps + gap] = surprise;
        if (gap > rows.first) store(sample, gap - 1, 1 / (pixels * (call.mean ? count : 1)));
      }
    });
    team.wait();
    for (Range samples = team.share(count); samples.first < samples.last; samples.first++) {
      double loss = call.dice ? find_slopes(samples.first) : 0;
      for (int64_t gap = 0; gap < gaps; gap++) loss += surprises[samples.first * gaps + gap];
      call.losses[call.cursor.first(call.x.batch) + samples.first] = loss / pixels;
    }
  }

 private:
  // One class's sums of p t, of p and of t.
  template <class T>
  struct Overlap {
    T both, predicted, labelled;
  };
  // Of the Dice term with respect to p, where t is 1 and where it is 0.
  struct Slope {
    float inside, outside;
  };

  // As [phase][column]. Past the last column, no pixel is labelled.
  void load_labels(int64_t sample, int64_t row) {
    const int64_t factor = call.factor, width = call.x.width;
    const uint8_t* from = call.labels + ((call.cursor.first(call.x.batch) + sample) * call.x.height * factor + row) * width * factor;
    for (int64_t phase = 0; phase < factor; phase++)
      for (int64_t w = 0; w < columns; w++) {
        const int32_t label = labels[phase * columns + w] = w < width ? from[w * factor + phase] : 255;
        weights[phase * columns + w] = alpha[label];
      }
  }
  IntPart labels_at(int64_t column, int64_t phase) const { return *reinterpret_cast<const IntPart*>(labels + phase * columns + column); }

  // Fills `powers` with e^(score - the largest), and returns their sum. `own` is that exponent for the label.
  INLINE Part softmax(int64_t column, int64_t phase, IntPart label, Part& own) const {
    Part *const powers = this->powers, largest = splat(-__builtin_inff()), sum = {};
    scores.each_class(column, phase, [&](int32_t k, Part score) { powers[k] = score, largest = select(score > largest, score, largest); });
    own = Part{};
    for (int32_t k = 0, count = classes; k < count; k++) {
      const Part exponent = powers[k] - largest;
      own = select(label == k, exponent, own);
      sum += powers[k] = power_of_two(at_least(-126, exponent * 1.44269504f));
    }
    return sum;
  }

  void add_overlaps(int64_t sample, int64_t gap) {
    memset(sums, 0, classes * sizeof(*sums));
    scores.each_row(sample, gap, [&](int64_t row, float) {
      load_labels(sample, row);
      for (int64_t column = 0; column < columns; column += kWidth)
        for (int64_t phase = 0, p = column / kWidth % kParts; phase < call.factor; phase++) {
          const IntPart label = labels_at(column, phase);
          Part own;
          const Part inverse = select(label < classes, 1.0f / softmax(column, phase, label, own), Part{});
          for (int32_t k = 0; k < classes; k++) {
            const Part probability = powers[k] * inverse;
            sums[k].both.part[p] += select(label == k, probability, Part{});
            sums[k].predicted.part[p] += probability;
            sums[k].labelled.part[p] += select(label == k, splat(1), Part{});
          }
        }
    });
    for (int64_t k = 0; k < classes; k++) overlaps[(sample * gaps + gap) * classes + k] = {total(sums[k].both), total(sums[k].predicted), total(sums[k].labelled)};
  }

  // Returns the sample's Dice term.
  double find_slopes(int64_t sample) {
    Overlap<double> whole[256];
    double labelled = 0, present = 0, loss = 0;
    for (int64_t k = 0; k < classes; k++) {
      whole[k] = {};
      for (int64_t gap = 0; gap < gaps; gap++) {
        const Overlap<float>& part = overlaps[(sample * gaps + gap) * classes + k];
        whole[k].both += part.both, whole[k].predicted += part.predicted, whole[k].labelled += part.labelled;
      }
      labelled += whole[k].labelled, present += whole[k].labelled > 0;
    }
    for (int64_t k = 0; k < classes; k++) {
      const double weight = whole[k].labelled ? call.dice * labelled / present : 0;
      const double area = whole[k].predicted + whole[k].labelled + 1, ratio = (2 * whole[k].both + 1) / area;
      loss += weight * (1 - ratio);
      slopes[k] = {float(weight * (ratio - 2) / area), float(weight * ratio / area)};
    }
    return loss;
  }

  // Returns the gap's cross-entropy. The row of dx above it is then complete in `upper`, and the next begun in `lower`.
  template <class HasDice>
  float differentiate(int64_t sample, int64_t gap, HasDice has_dice) {
    const ClassRows finished = upper;
    upper = lower, lower = finished;
    lower.clear();
    Lanes surprise = {};
    scores.each_row(sample, gap, [&](int64_t row, float share) {
      load_labels(sample, row);
      left.clear(), centre.clear(), right.clear();
      for (int64_t phase = 0; phase < call.factor; phase++)
        for (int64_t column = 0; column < columns; column += kWidth) surprise.part[column / kWidth % kParts] += add_pixels(column, phase, has_dice);
      add_row(gap == 0 ? 1 : gap == call.x.height ? 0 : share);
    });
    return total(surprise);
  }

  // Their gradient is shared between their own columns, in `centre`, and the neighbours, in `left` or `right`.
  template <class HasDice>
  INLINE Part add_pixels(int64_t column, int64_t phase, HasDice has_dice) const {
    const Enlargement by = {call.factor, true};
    const ClassRows near = centre, beside = by.side(phase) < 0 ? left : right;
    const Part share = splat(by.share(phase)), weight = *reinterpret_cast<const Part*>(weights + phase * columns + column);
    const IntPart label = labels_at(column, phase), is_labelled = label < classes;
    const Part* const powers = this->powers;
    const int32_t count = classes;
    auto slope = [label, slopes = slopes](int32_t k) { return select(label == k, splat(slopes[k].inside), splat(slopes[k].outside)); };
    Part own, expected = {};
    const Part sum = softmax(column, phase, label, own), inverse = select(is_labelled, 1.0f / sum, Part{});
    if (has_dice)
      for (int32_t k = 0; k < count; k++) expected = multiply_add(powers[k], slope(k), expected);
    const Part common = weight - expected * inverse;
    for (int32_t k = 0; k < count; k++) {
      const Part gradient = powers[k] * inverse * (has_dice ? common + slope(k) : common) - select(label == k, weight, Part{});
      near.at(k, column) = multiply_add(gradient, 1.0f - share, near.at(k, column));
      beside.at(k, column) = multiply_add(gradient, share, beside.at(k, column));
    }
    return select(is_labelled, weight * (logarithm(sum) - own), Part{});
  }

  void add_row(float lower_share) const {
    for (int64_t k = 0, last = call.x.width - 1; k < classes; k++) {
      right[k][-1] = left[k][0], left[k][last + 1] = right[k][last];  // At an edge, a column is its own neighbour.
      for (int64_t column = 0; column < columns; column += kWidth) {
        const Part gradient = centre.at(k, column) + left.unaligned(k, column + 1) + right.unaligned(k, column - 1);
        upper.at(k, column) = multiply_add(gradient, splat(1 - lower_share), upper.at(k, column));
        lower.at(k, column) = multiply_add(gradient, splat(lower_share), lower.at(k, column));
      }
    }
  }

  void store(int64_t sample, int64_t h, float scale) const {
    for (int64_t k = 0; k < classes; k++) {
      float* to = call.dx.row(sample, h, k);
      for (int64_t w = 0; w < call.dx.width; w++) to[w * call.dx.pixel_stride] = upper[k][w] * scale;
    }
  }

  const Fields call;
  Team& team;
  const int32_t classes = call.x.classes;
  const int64_t gaps = call.x.height + 1, columns = call.x.blocks() * kLanes;
  const EnlargedScores scores;
  float* const surprises;           // [sample][gap]
  Overlap<float>* const overlaps;   // [sample][gap][class]
  int32_t* const labels;
  float* const weights;
  Part* const powers;
  Overlap<Lanes>* const sums;
  Slope* const slopes;
  ClassRows left, centre, right, upper, lower;
  float alpha[256];
};
