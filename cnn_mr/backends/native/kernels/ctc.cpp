// The CTC loss and its derivative, in log space. A text's states are its labels, with blanks around them.
// x, dx: [G][classes][steps]   paths: [G][steps][states], where each element is 16 samples.
// labels: [sample of the block][steps]   losses: [sample of the block]
#include "arguments.h"
#include "elementary.h"

// Stands for log 0, whose differences would be NaN.
constexpr float kNever = -1e30f;

INLINE Part larger(Part a, Part b) { return select(a > b, a, b); }

INLINE Part log_of_sum(Part a, Part b, Part c) {
  const Part most = larger(a, larger(b, c));
  return most + logarithm(exponential(a - most) + exponential(b - most) + exponential(c - most));
}

struct CtcLoss {
  Cursor cursor;
  Vector<int32_t> labels;
  Tensor x, dx;
  Vector<float> losses;
  int64_t mean;
  Tensor paths;

  // One register of samples. A text that is shorter than the others has states past its `last`, which lead nowhere.
  struct Texts {
    IntPart* state;
    IntPart last;
    int32_t states;

    IntPart may_skip_to(int32_t s) const { return s < 2 || s >= states ? IntPart{} : state[s] != state[s - 2]; }
  };

  void run(Team& team) const {
    IntPart* state = reinterpret_cast<IntPart*>(team.local.take<Lanes>(paths.channels));
    Part* rows = reinterpret_cast<Part*>(team.local.take<Lanes>(paths.channels + 2 + x.width));
    if (team.measuring()) return;
    const int64_t first = cursor.first(x.batch), count = cursor.count(x.batch);
    const Range groups = team.share(x.groups());
    for (int64_t g = groups.first; g < groups.last; g++)
      for (int p = 0; p < kParts; p++) {
        const int64_t start = g * kLanes + p * kWidth, present = smaller<int64_t>(kWidth, count - start);
        const Part* outputs = x.parts() + g * x.size() * kParts + p;
        Part *gradients = dx.parts() + g * x.size() * kParts + p, *log_sums = rows + paths.channels + 2;
        softmax(outputs, gradients, log_sums);
        const Part total = align(read_texts(state, first + start, present), outputs, log_sums,
                                 paths.parts() + g * paths.size() * kParts, rows, gradients);
        const IntPart real = before(start, count);
        const float weight = mean ? 1.0f / count : 1.0f;
        for (int64_t i = 0; i < x.size(); i++) gradients[i * kParts] = select(real, gradients[i * kParts] * weight, Part{});
        for (int64_t i = 0; i < present; i++) losses[first + start + i] = -total[i];
      }
  }

  void softmax(const Part* outputs, Part* probabilities, Part* log_sums) const {
    const int64_t stride = x.width * kParts;
    for (int64_t t = 0; t < x.width; t++, outputs += kParts, probabilities += kParts) {
      Part most = outputs[0], sum = {};
      for (int64_t k = 1; k < x.channels; k++) most = larger(outputs[k * stride], most);
      for (int64_t k = 0; k < x.channels; k++) sum += probabilities[k * stride] = exponential(outputs[k * stride] - most);
      for (int64_t k = 0; k < x.channels; k++) probabilities[k * stride] /= sum;
      log_sums[t] = most + logarithm(sum);
    }
  }

  Texts read_texts(IntPart* state, int64_t sample, int64_t present) const {
    Texts texts = {state, IntPart{}, 1};
    for (int64_t s = 0; s < paths.channels; s++) state[s] = IntPart{} + int32_t(x.channels - 1);
    for (int64_t i = 0; i < present; i++) {
      const int32_t* text = labels.data + (sample + i) * x.width;
      int32_t length = 0;
      for (; length < x.width && text[length] >= 0; length++) state[2 * length + 1][i] = text[length];
      texts.last[i] = 2 * length;
      if (2 * length >= texts.states) texts.states = 2 * length + 1;
    }
    return texts;
  }

  // Returns the texts' log probabilities, and takes each state's share of the paths at each step from its class's gradient.
  // `ahead` is the log probability of a path up to and including a step, and `behind` that of its rest.
  Part align(const Texts texts, const Part* outputs, const Part* log_sums, Part* ahead, Part* behind, Part* gradients) const {
    const int32_t states = texts.states;
    const Part never = splat(kNever);
    auto place = [&](int64_t t, int32_t s, int i) { return (texts.state[s][i] * x.width + t) * kParts; };
    auto emitted = [&](int64_t t, int32_t s) {
      Part output;
      for (int i = 0; i < kWidth; i++) output[i] = outputs[place(t, s, i)][i];
      return output - log_sums[t];
    };

    for (int32_t s = 0; s < states; s++) ahead[s] = s < 2 ? emitted(0, s) : never;
    for (int64_t t = 1; t < x.width; t++, ahead += states)
      for (int32_t s = 0; s < states; s++)
        ahead[states + s] = emitted(t, s) + log_of_sum(ahead[s], s ? ahead[s - 1] : never,
                                                       select(texts.may_skip_to(s), ahead[s < 2 ? 0 : s - 2], never));

    Part on_label = never, on_blank = never;
    behind[states] = behind[states + 1] = never;
    for (int32_t s = 0; s < states; s++) {
      on_label = select(texts.last == s + 1, ahead[s], on_label), on_blank = select(texts.last == s, ahead[s], on_blank);
      behind[s] = select((texts.last == s) | (texts.last == s + 1), Part{}, never);
    }
    const Part total = log_of_sum(on_label, on_blank, never);

    for (int64_t t = x.width - 1;; t--, ahead -= states) {
      for (int32_t s = 0; s < states; s++) {
        const Part share = select(texts.last >= s, exponential(ahead[s] + behind[s] - total), Part{});
        for (int i = 0; i < kWidth; i++) gradients[place(t, s, i)][i] -= share[i];
        behind[s] = select(texts.last >= s, behind[s] + emitted(t, s), never);
      }
      if (!t) return total;
      for (int32_t s = 0; s < states; s++)
        behind[s] = log_of_sum(behind[s], behind[s + 1], select(texts.may_skip_to(s + 2), behind[s + 2], never));
    }
  }
};
KERNEL(CtcLoss)
