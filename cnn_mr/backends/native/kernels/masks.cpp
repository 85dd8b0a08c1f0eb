// The kernels that read maps of scores, for each of the two layouts: the loss, and each pixel's class.
#include "channels_last/maps.h"
#include "mask_loss.h"

static Scores scores_in(const Tensor& x) {
  return {reinterpret_cast<float*>(x.data), x.batch, x.channels, x.height, x.width, x.size() * kLanes, 1, x.plane() * kLanes, kLanes};
}

static Scores scores_in(const channels_last::Maps& x) {
  const int64_t sample = x.height * x.width * x.pitch;
  return {x.data, x.batch, x.channels, x.height, x.width, sample * kLanes, sample, 1, x.pitch};
}

template <class Layout>
struct PixelLossIn {
  Cursor cursor;
  Vector<uint8_t> labels;
  Layout x, dx;
  Vector<float> losses;
  int64_t mean;
  Vector<float> alpha;
  int64_t factor;
  double dice;

  void run(Team& team) const { PixelLoss({cursor, labels.data, scores_in(x), scores_in(dx), losses.data, mean, alpha.data, factor, dice}, team).run(); }
};

// The lanes of the samples that a batch lacks must be zero.
struct PixelCrossEntropyLoss : PixelLossIn<Tensor> {
  void run(Team& team) const {
    fill(dx, team, [](int64_t) { return Part{}; });
    team.wait();
    PixelLossIn::run(team);
  }
};
KERNEL(PixelCrossEntropyLoss)

using MaskLoss = PixelLossIn<channels_last::Maps>;
KERNEL(MaskLoss)

// classes: [sample of the block][h * factor][w * factor]
static void store_classes(const Cursor& cursor, const Scores& x, uint8_t* classes, int64_t factor, Team& team) {
  const EnlargedScores scores(x, factor, team.local);
  if (team.measuring()) return;
  team.share(cursor.count(x.batch), x.height + 1, [&](int64_t sample, Range gaps) {
    for (int64_t gap = gaps.first; gap < gaps.last; gap++)
      scores.each_row(sample, gap, [&](int64_t row, float) {
        uint8_t* out = classes + ((cursor.first(x.batch) + sample) * x.height * factor + row) * x.width * factor;
        for (int64_t column = 0; column < x.width; column += kWidth)
          for (int64_t phase = 0, count = smaller<int64_t>(kWidth, x.width - column); phase < factor; phase++) {
            Part largest = splat(-__builtin_inff());
            IntPart best = {};
            scores.each_class(column, phase, [&](int32_t k, Part score) {
              best = score > largest ? IntPart{} + k : best, largest = select(score > largest, score, largest);
            });
            for (int64_t i = 0; i < count; i++) out[(column + i) * factor + phase] = best[i];
          }
      });
  });
}

template <class Layout>
struct ClassesIn {
  Cursor cursor;
  Layout x;
  Vector<uint8_t> classes;
  int64_t factor;

  void run(Team& team) const { store_classes(cursor, scores_in(x), classes.data, factor, team); }
};

using StoreClasses = ClassesIn<Tensor>;
KERNEL(StoreClasses)

using StoreMasks = ClassesIn<channels_last::Maps>;
KERNEL(StoreMasks)
