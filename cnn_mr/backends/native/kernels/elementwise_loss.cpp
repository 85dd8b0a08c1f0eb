// Losses in which each output has a target of its own, and their derivatives.
// x, dx: [G][outputs], where each element is 16 samples.   targets: [sample of the block][outputs]   losses: [sample of the block]
#include "arguments.h"
#include "elementary.h"

struct ElementwiseLoss {
  Cursor cursor;
  Vector<float> targets;
  Tensor x, dx;
  Vector<float> losses;
  int64_t mean;

  // loss_of(output, target, slope) handles one output of one register of samples.
  template <class Body>
  void each_output(const Team& team, Body loss_of) const {
    if (team.measuring()) return;
    const int64_t first = cursor.first(x.batch), count = cursor.count(x.batch), outputs = x.channels;
    const float weight = 1.0f / (mean ? count : 1);
    team.share(x.groups(), 1, [&](int64_t g, Range range) {
      if (range.first == range.last) return;
      for (int p = 0; p < kParts; p++) {
        const int64_t start = g * kLanes + p * kWidth, present = smaller<int64_t>(kWidth, count - start);
        IntPart is_present = {};
        for (int64_t i = 0; i < present; i++) is_present[i] = 1;
        Part loss = {};
        for (int64_t k = 0; k < outputs; k++) {
          const int64_t at = (g * outputs + k) * kParts + p;
          Part target = {}, slope;
          for (int64_t i = 0; i < present; i++) target[i] = targets[(first + start + i) * outputs + k];
          loss += loss_of(x.parts()[at], target, slope);
          dx.parts()[at] = select(is_present > 0, slope * weight, Part{});
        }
        for (int64_t i = 0; i < present; i++) losses[first + start + i] = loss[i];
      }
    });
  }
};

// A negative target means that the tag is unknown.
struct BinaryCrossEntropyLoss : ElementwiseLoss {
  void run(Team& team) const {
    each_output(team, [](Part output, Part target, Part& slope) {
      const Part small = exponential(select(output < 0.0f, output, -output));
      slope = select(output < 0.0f, small, splat(1)) / (1.0f + small) - target;
      slope = select(target < 0.0f, Part{}, slope);
      const Part loss = select(output < 0.0f, Part{}, output) - target * output + logarithm(1.0f + small);
      return select(target < 0.0f, Part{}, loss);
    });
  }
};
KERNEL(BinaryCrossEntropyLoss)

struct HuberLoss : ElementwiseLoss {
  double delta;

  void run(Team& team) const {
    each_output(team, [bound = splat(delta)](Part output, Part target, Part& slope) {
      const Part difference = output - target;
      slope = select(difference > bound, bound, select(difference < -bound, -bound, difference));
      return slope * (difference - slope * 0.5f);
    });
  }
};
KERNEL(HuberLoss)
