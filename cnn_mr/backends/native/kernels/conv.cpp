// Convolution: outputs, input gradients and weight gradients.
// x: [G][C][H][W]   w: [K][C][R][S]   y: [G][K][P][Q], where each element of x and y is 16 samples.
#pragma once

#include "arguments.h"
#include "product.h"
#include "transpose.h"
#include "winograd.h"

// Where each output neuron finds its inputs. A tap is a weight's (c, r, s), and a place is a neuron's (g, p, q).
struct Geometry {
  Tensor x, y;
  Window window;
  Tensor padded;  // x itself if no window leaves it.
  bool is_copy;
  int64_t taps, places;
  int32_t *tap_offsets, *x_offsets, *y_offsets;

  Geometry(const Tensor& x, const Tensor& y, const Window& window, Team& team)
      : x(x), y(y), window(window), padded(x) {
    int64_t height = window.rows_under(y.height), width = window.columns_under(y.width);
    is_copy = window.top || window.left || height > x.height || width > x.width;
    if (is_copy) {
      padded.height = height > window.top + x.height ? height : window.top + x.height;
      padded.width = width > window.left + x.width ? width : window.left + x.width;
      padded.data = team.shared.take<Lanes>(padded.count());
    }
    taps = x.channels * window.height * window.width;
    places = y.groups() * y.plane();
    tap_offsets = team.local.take<int32_t>(taps);
    x_offsets = team.local.take<int32_t>(places);
    y_offsets = team.local.take<int32_t>(places);
    if (!team.measuring()) fill_offsets();
  }

  void fill_offsets() {
    for (int64_t c = 0, tap = 0; c < x.channels; c++)
      for (int64_t r = 0; r < window.height; r++)
        for (int64_t s = 0; s < window.width; s++)
          tap_offsets[tap++] = c * padded.plane() + r * window.dilation_y * padded.width + s * window.dilation_x;
    for (int64_t g = 0, place = 0; g < y.groups(); g++)
      for (int64_t p = 0; p < y.height; p++)
        for (int64_t q = 0; q < y.width; q++, place++) {
          x_offsets[place] = g * padded.size() + p * window.stride_y * padded.width + q * window.stride_x;
          y_offsets[place] = g * y.size() + p * y.width + q;
        }
  }

  // Here and below, `channels` are numbered through all groups.
  void clear(Range channels) const {
    memset(padded.data + channels.first * padded.plane(), 0, channels.count() * padded.plane() * sizeof(Lanes));
  }

  void pad(const Team& team) const {
    if (!is_copy) return;
    Range channels = team.share(x.groups() * x.channels);
    clear(channels);
    each_row(channels, [&](Lanes* plain, Lanes* inside) { memcpy(inside, plain, x.width * sizeof(Lanes)); });
    team.wait();
  }

  void unpad(Range channels) const {
    if (is_copy) each_row(channels, [&](Lanes* plain, Lanes* inside) { memcpy(plain, inside, x.width * sizeof(Lanes)); });
  }

  template <class Body>
  void each_row(Range channels, Body body) const {
    for (int64_t channel = channels.first; channel < channels.last; channel++)
      for (int64_t row = 0; row < x.height; row++)
        body(x.data + channel * x.plane() + row * x.width,
             padded.data + channel * padded.plane() + (window.top + row) * padded.width + window.left);
  }
};

// y[k][place] = b[k] + sum over taps of w[k][tap] x[place + tap]
struct ConvForward {
  Tensor x;
  Vector<float> w, b;
  Tensor y;
  Window window;
  int64_t relu;

  void run(Team& team) const {
    if (winograd::suits(x, y, window))
      return winograd::convolve(x, w.data, b.data, y, window.top, window.left, false, relu, team);
    Geometry at(x, y, window, team);
    if (team.measuring()) return;
    at.pad(team);
    Range places = team.share(at.places);
    product({w.data, y.channels, at.taps, 1},
            {at.padded.data, at.tap_offsets, at.taps, at.x_offsets + places.first, places.count()},
            [out = y.data, offsets = at.y_offsets + places.first, plane = y.plane(), bias = b.data, relu = relu](int64_t place) {
              return [=, neuron = out + offsets[place]](int64_t k, int p, Part sum) {
                neuron[k * plane].part[p] = rectified(sum + bias[k], relu);
              };
            });
  }
};
KERNEL(ConvForward)

// Places are taken in bands whose gradients stay in the first-level cache. The band's length fixes the order of
// ConvBackward's sums, so it must not depend on the processor.
constexpr int64_t kBand = 24;

// dx[place + tap] += sum over k of w[k][tap] dy[k][place]. Scattering spends no work on the border of zeros that
// the usual full correlation would multiply.
struct ConvBackward {
  Tensor dy;
  Vector<float> w;
  Tensor dx;
  Window window;

  void run(Team& team) const {
    if (winograd::suits(dx, dy, window))
      return winograd::convolve(dy, w.data, nullptr, dx, 2 - window.top, 2 - window.left, true, false, team);
    Geometry at(dx, dy, window, team);
    int32_t* channel_offsets = team.local.take<int32_t>(dy.channels);
    if (team.measuring()) return;
    multiples(channel_offsets, dy.channels, dy.plane());
    int64_t area = window.height * window.width;
    team.share(dx.groups(), dx.channels, [&](int64_t g, Range in_channels) {
      Range channels = {g * dx.channels + in_channels.first, g * dx.channels + in_channels.last};
      at.clear(channels);
      for (int64_t first = g * dy.plane(), last = first + dy.plane(); first < last; first += kBand)
        for (int64_t tap = in_channels.first * area; tap < (in_channels.first + 1) * area; tap++)
          product({w.data + tap, in_channels.count(), area, at.taps},
                  {dy.data, channel_offsets, dy.channels, at.y_offsets + first, smaller(kBand, last - first)},
                  [out = at.padded.data + at.tap_offsets[tap], offsets = at.x_offsets + first,
                   plane = at.padded.plane()](int64_t place) {
                    return [=, input = out + offsets[place]](int64_t c, int p, Part sum) {
                      input[c * plane].part[p] += sum;
                    };
                  });
      at.unpad(channels);
    });
  }
};
KERNEL(ConvBackward)

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kGradientChannels = 4, kGradientTaps = 6;
#else
constexpr int kGradientChannels = 3, kGradientTaps = 4;
#endif
constexpr int64_t kGradientBand = 64, kStepBand = 8;

// dw[k][tap] = sum over places of dy[k][place] x[place + tap]. Each lane keeps its own sum until the end.
struct ConvGradient {
  Tensor x, dy;
  Vector<float> dw, db;
  Window window;

  void run(Team& team) const {
    if (winograd::suits(x, dy, window)) return winograd::differentiate(x, dy, dw.data, db.data, window, team);
    Geometry at(x, dy, window, team);
    if ((dy.height == 1 || dy.width == 1) && at.taps >= 2 * kLanes && dy.channels >= 2 * kLanes) return over_steps(at, team);
    Lanes* sums = team.local.take<Lanes>(kGradientChannels * at.taps);
    if (team.measuring()) return;
    at.pad(team);
    Range filters = team.share(dy.channels);
    in_blocks<kGradientChannels>(filters.count(), [&](int64_t k, auto channels) {
      k += filters.first;
      constexpr int kChannels = decltype(channels)::value;
      memset(sums, 0, kChannels * at.taps * sizeof(Lanes));
      Lanes bias[kChannels] = {};
      for (int64_t first = 0; first < at.places; first += kGradientBand) {
        int64_t last = smaller(first + kGradientBand, at.places);
        in_blocks<kGradientTaps>(at.taps, [&](int64_t tap, auto taps) {
          for (int p = 0; p < kParts; p++) tile<kChannels, decltype(taps)::value>(at, k, tap, first, last, p, sums);
        });
        for (int64_t place = first; place < last; place++)
          UNROLL for (int m = 0; m < kChannels; m++)
            UNROLL for (int p = 0; p < kParts; p++)
              bias[m].part[p] += dy.data[(k + m) * dy.plane() + at.y_offsets[place]].part[p];
      }
      for (int64_t i = 0; i < kChannels * at.taps; i++) dw[k * at.taps + i] = total(sums[i]);
      for (int m = 0; m < kChannels; m++) db[k + m] = total(bias[m]);
    });
  }

  // A sequence's layers are wide, and their inputs too large to read again for every few channels. So, as in a dense
  // layer, a band of the inputs is transposed to put taps in the lanes.
  void over_steps(const Geometry& at, Team& team) const {
    const int64_t columns = divide_up(at.taps, kLanes), terms = kStepBand * kLanes;
    Lanes* transposed = team.local.take<Lanes>(columns * terms);  // [16 taps][place][sample]
    Lanes* sums = team.shared.take<Lanes>(dy.channels * (columns + 1));  // [channel][16 taps, and the bias]
    int32_t* term_offsets = team.local.take<int32_t>(terms);
    int32_t* column_offsets = team.local.take<int32_t>(columns);
    if (team.measuring()) return;
    at.pad(team);
    multiples(term_offsets, terms, 1), multiples(column_offsets, columns, terms);
    const Range filters = team.share(dy.channels);
    sums += filters.first * (columns + 1);
    memset(sums, 0, filters.count() * (columns + 1) * sizeof(Lanes));
    for (int64_t g = 0; g < dy.groups(); g++)
      for (int64_t first = 0; first < dy.plane(); first += kStepBand) {
        const int64_t count = smaller(kStepBand, dy.plane() - first);
        for (int64_t column = 0; column < columns; column++)
          for (int64_t i = 0; i < count; i++) {
            Lanes seen[kLanes];
            const int64_t taps = smaller<int64_t>(kLanes, at.taps - column * kLanes);
            const Lanes* corner = at.padded.data + at.x_offsets[g * dy.plane() + first + i];
            for (int64_t tap = 0; tap < taps; tap++) seen[tap] = corner[at.tap_offsets[column * kLanes + tap]];
            transpose_lanes(seen, 1, taps, transposed + column * terms + i * kLanes, 1);
          }
        const Lanes* gradients = dy.data + g * dy.size() + filters.first * dy.plane() + first;
        for (int64_t k = 0; k < filters.count(); k++)
          for (int64_t i = 0; i < count; i++)
            for (int p = 0; p < kParts; p++) sums[k * (columns + 1) + columns].part[p] += gradients[k * dy.plane() + i].part[p];
        product({reinterpret_cast<const float*>(gradients), filters.count(), dy.plane() * kLanes, 1},
                {transposed, term_offsets, count * kLanes, column_offsets, columns}, [sums, columns](int64_t column) {
                  return [=](int64_t k, int p, Part sum) { sums[k * (columns + 1) + column].part[p] += sum; };
                });
      }
    for (int64_t k = filters.first; k < filters.last; k++, sums += columns + 1) {
      memcpy(dw.data + k * at.taps, sums, at.taps * sizeof(float));
      db[k] = total(sums[columns]);
    }
  }

  template <int kChannels, int kTaps>
  __attribute__((noinline)) static void tile(const Geometry& at, int64_t k, int64_t tap, int64_t first, int64_t last,
                                             int p, Lanes* sums) {
    const Part *gradients[kChannels], *inputs[kTaps];
    Part sum[kChannels][kTaps];
    UNROLL for (int m = 0; m < kChannels; m++) gradients[m] = at.y.data[(k + m) * at.y.plane()].part + p;
    UNROLL for (int n = 0; n < kTaps; n++) inputs[n] = at.padded.data[at.tap_offsets[tap + n]].part + p;
    UNROLL for (int m = 0; m < kChannels; m++)
      UNROLL for (int n = 0; n < kTaps; n++) sum[m][n] = sums[m * at.taps + tap + n].part[p];

    for (int64_t place = first; place < last; place++) {
      Part gradient[kChannels];
      UNROLL for (int m = 0; m < kChannels; m++) gradient[m] = gradients[m][int64_t{at.y_offsets[place]} * kParts];
      UNROLL for (int n = 0; n < kTaps; n++) {
        Part input = inputs[n][int64_t{at.x_offsets[place]} * kParts];
        UNROLL for (int m = 0; m < kChannels; m++) sum[m][n] = multiply_add(gradient[m], input, sum[m][n]);
      }
    }
    Lanes* out = sums + tap;
    int64_t taps = at.taps;
    UNROLL for (int m = 0; m < kChannels; m++)
      UNROLL for (int n = 0; n < kTaps; n++) out[m * taps + n].part[p] = sum[m][n];
  }
};
KERNEL(ConvGradient)
