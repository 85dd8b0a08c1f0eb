// Layer normalisation over the channels. A thread takes a short run of pixels through all channels at a time.
// x, y: [G][C][H][W]   saved: [G][2][H][W], where each element is 16 samples.   w, b: [C]
#include "arguments.h"

// Registers that follow each other within a channel. They are known by their offsets in any buffer of x's shape.
struct PixelRun {
  static constexpr int kPixels = 16, kMost = kPixels * kParts;

  int64_t start, count, channels, pitch;
  Part *mean, *inverse;

  // Calls body(channel, the register's number in the run, its offset).
  template <class Body>
  INLINE void each(Body body) const {
    for (int64_t c = 0; c < channels; c++)
      for (int64_t i = 0; i < count; i++) body(c, i, start + c * pitch + i);
  }

  template <class Body>
  static INLINE void all(const Tensor& x, const Tensor& saved, const Team& team, Body body) {
    if (team.measuring()) return;
    team.share(x.groups(), x.plane(), [&](int64_t g, Range pixels) {
      for (int64_t first = pixels.first; first < pixels.last; first += kPixels) {
        Part* mean = saved.data[g * saved.size() + first].part;
        const int64_t count = smaller<int64_t>(kPixels, pixels.last - first) * kParts, pitch = x.plane() * kParts;
        body(PixelRun{(g * x.size() + first) * kParts, count, x.channels, pitch, mean, mean + pitch});
      }
    });
  }
};

struct LayerNormForward {
  Tensor x;
  Vector<float> w, b;
  Tensor y, saved;
  double epsilon;

  void run(Team& team) const {
    PixelRun::all(x, saved, team, [&, in = x.parts(), out = y.parts(), channels = float(x.channels)](const PixelRun run) {
      Part mean[PixelRun::kMost] = {}, spread[PixelRun::kMost] = {};
      run.each([&](int64_t, int64_t i, int64_t at) { mean[i] += in[at]; });
      for (int64_t i = 0; i < run.count; i++) run.mean[i] = mean[i] /= channels;
      run.each([&](int64_t, int64_t i, int64_t at) { spread[i] += (in[at] - mean[i]) * (in[at] - mean[i]); });
      for (int64_t i = 0; i < run.count; i++) run.inverse[i] = spread[i] = 1.0f / square_root(spread[i] / channels + float(epsilon));
      run.each([&](int64_t c, int64_t i, int64_t at) { out[at] = (in[at] - mean[i]) * spread[i] * w[c] + b[c]; });
    });
  }
};
KERNEL(LayerNormForward)

struct LayerNormBackward {
  Tensor x, dy;
  Vector<float> w;
  Tensor saved, dx;

  void run(Team& team) const {
    const Part *in = x.parts(), *gradients = dy.parts();
    PixelRun::all(x, saved, team, [&, out = dx.parts(), share = 1.0f / x.channels](const PixelRun run) {
      Part plain[PixelRun::kMost] = {}, weighted[PixelRun::kMost] = {};
      auto normalised = [&](int64_t i, int64_t at) { return (in[at] - run.mean[i]) * run.inverse[i]; };
      run.each([&](int64_t c, int64_t i, int64_t at) {
        plain[i] += gradients[at] * w[c], weighted[i] += gradients[at] * w[c] * normalised(i, at);
      });
      run.each([&](int64_t c, int64_t i, int64_t at) {
        out[at] = (gradients[at] * w[c] - (plain[i] + normalised(i, at) * weighted[i]) * share) * run.inverse[i];
      });
    });
  }
};
KERNEL(LayerNormBackward)

struct LayerNormGradient {
  Tensor x, dy, saved;
  Vector<float> dw, db;

  void run(Team& team) const {
    if (team.measuring()) return;
    const Range channels = team.share(x.channels);
    for (int64_t c = channels.first; c < channels.last; c++) {
      Lanes weighted = {}, plain = {};
      for (int64_t g = 0; g < x.groups(); g++) {
        const Lanes *in = x.data + g * x.size() + c * x.plane(), *gradients = dy.data + g * x.size() + c * x.plane();
        const Lanes *mean = saved.data + g * saved.size(), *inverse = mean + x.plane();
        for (int64_t i = 0; i < x.plane(); i++)
          UNROLL for (int p = 0; p < kParts; p++) {
            weighted.part[p] += gradients[i].part[p] * (in[i].part[p] - mean[i].part[p]) * inverse[i].part[p];
            plain.part[p] += gradients[i].part[p];
          }
      }
      dw[c] = total(weighted), db[c] = total(plain);
    }
  }
};
KERNEL(LayerNormGradient)
