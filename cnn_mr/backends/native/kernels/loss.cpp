// Losses and their derivatives.
// x, dx: [G][classes][steps], where each element is 16 samples.   labels, losses: [sample of the block][steps]
#include "arguments.h"
#include "elementary.h"

struct Loss {
  Cursor cursor;
  Vector<int32_t> labels;
  Tensor x, dx;
  Vector<float> losses;
  int64_t mean;

  // loss_of(outputs, gradients, label, stride) handles one step of one register of samples. Classes lie `stride` apart.
  template <class Body>
  void each_part(const Team& team, Body loss_of) const {
    if (team.measuring()) return;
    const int64_t first = cursor.first(x.batch), count = cursor.count(x.batch), steps = x.width, stride = steps * kParts;
    const float weight = 1.0f / (mean ? count * steps : steps);
    team.share(x.groups(), steps, [&](int64_t g, Range step_range) {
      for (int64_t t = step_range.first; t < step_range.last; t++)
        for (int p = 0; p < kParts; p++) {
          const int64_t start = g * kLanes + p * kWidth, present = smaller<int64_t>(kWidth, count - start);
          IntPart label = IntPart{} - 1;
          for (int64_t i = 0; i < present; i++) label[i] = labels[(first + start + i) * steps + t];
          const int64_t offset = (g * x.size() + t) * kParts + p;
          Part* gradients = dx.parts() + offset;
          Part loss = loss_of(x.parts() + offset, gradients, label, stride);
          for (int64_t k = 0; k < x.channels; k++) gradients[k * stride] = select(label >= 0, gradients[k * stride] * weight, Part{});
          for (int64_t i = 0; i < present; i++) losses[(first + start + i) * steps + t] = loss[i];
        }
    });
  }
};

struct CrossEntropyLoss : Loss {
  double smoothing;

  void run(Team& team) const {
    int32_t classes = x.channels;
    Part off_target = splat(smoothing / classes), on_target = splat(1 - smoothing + smoothing / classes);
    each_part(team, [=](const Part* outputs, Part* gradients, IntPart label, int64_t stride) {
      Part largest = outputs[0], sum = {}, loss = {};
      for (int32_t k = 1; k < classes; k++) largest = select(outputs[k * stride] > largest, outputs[k * stride], largest);
      for (int32_t k = 0; k < classes; k++) sum += gradients[k * stride] = exponential(outputs[k * stride] - largest);
      Part log_sum = logarithm(sum);
      for (int32_t k = 0; k < classes; k++) {
        Part target = select(label == k, on_target, off_target);
        loss += target * (log_sum - (outputs[k * stride] - largest));
        gradients[k * stride] = gradients[k * stride] / sum - target;
      }
      return loss;
    });
  }
};
KERNEL(CrossEntropyLoss)

struct SquaredErrorLoss : Loss {
  void run(Team& team) const {
    each_part(team, [classes = int32_t(x.channels)](const Part* outputs, Part* gradients, IntPart label, int64_t stride) {
      Part loss = {};
      for (int32_t k = 0; k < classes; k++) {
        Part difference = gradients[k * stride] = outputs[k * stride] - select(label == k, splat(1), Part{});
        loss += difference * difference;
      }
      return loss * 0.5f;
    });
  }
};
KERNEL(SquaredErrorLoss)

struct FocalLoss : Loss {
  Vector<float> alpha;
  int64_t sigmoid;
  double gamma, steepness, midpoint;

  void run(Team& team) const {
    each_part(team, [this, classes = int32_t(x.channels)](const Part* outputs, Part* gradients, IntPart label, int64_t stride) {
      Part largest = outputs[0], label_logit = {}, weight = {}, p = {}, q = {};
      for (int32_t k = 1; k < classes; k++) largest = select(outputs[k * stride] > largest, outputs[k * stride], largest);
      for (int32_t k = 0; k < classes; k++) {
        Part power = gradients[k * stride] = exponential(outputs[k * stride] - largest);
        label_logit = select(label == k, outputs[k * stride] - largest, label_logit);
        weight = select(label == k, splat(alpha[k]), weight);
        p = select(label == k, power, p);
        q += select(label == k, Part{}, power);
      }
      // q = 1 - p is summed, not subtracted, and -log p is its series while it is small, so both keep their digits.
      const Part sum = p + q;
      p /= sum, q = select(q < 1e-30f, splat(1e-30f), q / sum);
      const Part series = q * (1.0f + q * (0.5f + q * (1.0f / 3 + q * 0.25f)));
      const Part surprise = select(q < 0.02f, series, logarithm(sum) - label_logit);
      const Part focus = sigmoid ? 1.0f / (1.0f + exponential(float(steepness) * (p - float(midpoint))))
                                 : exponential(float(gamma) * logarithm(q));
      const Part fall = sigmoid ? float(steepness) * (1.0f - focus) : float(gamma) / q;  // -d log(focus) / dp
      weight *= focus;
      const Part slope = weight * (1.0f + fall * p * surprise);
      for (int32_t k = 0; k < classes; k++) gradients[k * stride] = slope * select(label == k, -q, gradients[k * stride] / sum);
      return weight * surprise;
    });
  }
};
KERNEL(FocalLoss)
