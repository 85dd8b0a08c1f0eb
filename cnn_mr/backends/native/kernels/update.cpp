// What is done with a batch's gradient. Here the lanes hold neighbouring weights.
#include "arguments.h"

struct Accumulate {
  Vector<float> gradient;
  Vector<double> total;

  void run(Team& team) const {
    if (team.measuring()) return;
    Range weights = team.share(gradient.size);
    for (int64_t i = weights.first; i < weights.last; i++) total[i] += gradient[i];
  }
};
KERNEL(Accumulate)

struct Average {
  Cursor cursor;
  Vector<double> total;
  Vector<float> gradient;
  int64_t batch;

  void run(Team& team) const {
    if (team.measuring()) return;
    double share = 1.0 / cursor.count(batch);
    Range weights = team.share(gradient.size);
    for (int64_t i = weights.first; i < weights.last; i++) {
      gradient[i] = total[i] * share;
      total[i] = 0;
    }
  }
};
KERNEL(Average)

struct SumSquares {
  Vector<float> gradient;
  Vector<double> sums;

  void run(Team& team) const {
    if (team.measuring()) return;
    const int64_t columns = divide_up(gradient.size, kLanes);
    const Range stretches = team.share(sums.size);
    for (int64_t stretch = stretches.first; stretch < stretches.last; stretch++) {
      Lanes sum = {};
      for (int64_t i = columns * stretch / sums.size; i < columns * (stretch + 1) / sums.size; i++)
        for (int p = 0; p < kParts; p++) sum.part[p] += gradient.parts()[i * kParts + p] * gradient.parts()[i * kParts + p];
      sums[stretch] = total(sum);
    }
  }
};
KERNEL(SumSquares)

struct ClipGradient {
  Vector<float> gradient;
  Vector<double> sums;
  double limit;

  void run(Team& team) const {
    if (team.measuring()) return;
    double squares = 0;
    for (int64_t i = 0; i < sums.size; i++) squares += sums[i];
    const float factor = limit / __builtin_sqrt(squares);
    const Range registers = team.share(divide_up(gradient.size, kWidth));
    if (factor < 1)
      for (int64_t i = registers.first; i < registers.last; i++) gradient.parts()[i] *= factor;
  }
};
KERNEL(ClipGradient)

// The learning rate of one register of weights.
INLINE Part rate_of(float learning_rate, const Vector<float>& shares, int64_t i) {
  return shares.size > 1 ? learning_rate * shares.parts()[i] : splat(learning_rate);
}

struct SgdStep {
  Cursor cursor;
  Vector<float> schedule, weights, gradient, shares, velocity;
  double momentum, weight_decay;
  int64_t nesterov;

  void run(Team& team) const {
    if (team.measuring()) return;
    Part *w = weights.parts(), *g = gradient.parts(), *v = velocity.parts();
    float learning_rate = schedule[cursor.step()], keep = momentum, decay = weight_decay;
    const bool looks_ahead = nesterov;
    const Vector<float> rate_shares = shares;
    Range registers = team.share(divide_up(weights.size, kWidth));
    for (int64_t i = registers.first; i < registers.last; i++) {
      Part step = v[i] = keep * v[i] + g[i] + decay * w[i];
      if (looks_ahead) step = keep * step + g[i] + decay * w[i];
      w[i] -= rate_of(learning_rate, rate_shares, i) * step;
    }
  }
};
KERNEL(SgdStep)

struct AdamStep {
  Cursor cursor;
  Vector<float> schedule, weights, gradient, shares, mean, square;
  double beta1, beta2, epsilon, weight_decay;

  void run(Team& team) const {
    if (team.measuring()) return;
    Part *w = weights.parts(), *g = gradient.parts(), *m = mean.parts(), *s = square.parts();
    const float* now = &schedule[3 * cursor.step()];
    float learning_rate = now[0], unbias_mean = now[1], unbias_square = now[2], guard = epsilon, decay = weight_decay;
    float keep1 = beta1, take1 = 1 - beta1, keep2 = beta2, take2 = 1 - beta2;
    const Vector<float> rate_shares = shares;
    Range registers = team.share(divide_up(weights.size, kWidth));
    for (int64_t i = registers.first; i < registers.last; i++) {
      Part first = m[i] = keep1 * m[i] + take1 * g[i];
      Part second = s[i] = keep2 * s[i] + take2 * g[i] * g[i];
      w[i] -= rate_of(learning_rate, rate_shares, i) * (first * unbias_mean / (square_root(second * unbias_square) + guard) + decay * w[i]);
    }
  }
};
KERNEL(AdamStep)
