// Convolution as one matrix product: a row for each output pixel, and a term for each input that its window sees.
#include "bfloat16.h"
#include "filters.h"

namespace channels_last {

// The rows of that product, for some of x's channels. Where each window is one pixel, they are x itself.
class Patches {
 public:
  Patches(const View& x, const View& y, const Window& window, Scratch& scratch) : x(x), y(y), window(window) {
    const bool is_plain = taps == 1 && window.stride_y == 1 && window.stride_x == 1 && x.height == y.height && x.width == y.width;
    channels = x.region.channels.count();
    if (is_plain) return;
    channels = smaller(channels, larger<int64_t>(1, kTermsAtOnce / (taps * kLanes)) * kLanes);
    pitch = ((divide_up(channels * taps, kLanes) + 1) | 1) * kLanes;  // A copy of 16 may pass the last term.
    copy = scratch.take<float>(y.pixels() * pitch);
  }

  // Calls body(data, pitch, Range of terms).
  template <class Body>
  void each(Body body) const {
    const Range all = x.region.channels;
    for (int64_t c = all.first; c < all.last; c += channels) {
      const int64_t count = smaller(channels, all.last - c);
      if (pitch) gather(c - all.first, count);
      body(pitch ? copy : x.data, pitch ? pitch : x.pitch, Range{c * taps, (c + count) * taps});
    }
  }

 private:
  void gather(int64_t first, int64_t count) const {
    float* out = copy;
    y.each_image([&](int64_t image, Range rows) {
      for (int64_t p = rows.first; p < rows.last; p++, out += y.width * pitch)
        for (int64_t c = 0; c < count; c += kLanes)
          for (int64_t r = 0, size = smaller<int64_t>(kLanes, count - c); r < window.height; r++) {
            const float* row = x.row(image, p * window.stride_y - window.top + r * window.dilation_y);
            gather_row(row ? row + first + c : row, size, out + c * taps + r * window.width * size);
          }
    });
  }

  // `size` channels of one row of each window.
  void gather_row(const float* row, int64_t size, float* out) const {
    const int64_t width = window.width, dilation = window.dilation_x, from = x.pitch, to = pitch, limit = row ? x.width : 0;
    const bool is_one_run = from == size && dilation == 1;
    for (int64_t q = 0, left = -window.left; q < y.width; q++, left += window.stride_x, out += to)
      if (is_one_run && left >= 0 && left + width <= limit)
        for (int64_t i = 0; i < width * size; i += kLanes) memcpy(out + i, row + left * from + i, sizeof(Lanes));
      else
        for (int64_t s = 0, column = left; s < width; s++, column += dilation)
          if (uint64_t(column) < uint64_t(limit)) memcpy(out + s * size, row + column * from, sizeof(Lanes));
          else memset(out + s * size, 0, sizeof(Lanes));
  }

  const View x, y;
  const Window window;
  const int64_t taps = window.height * window.width;
  int64_t channels, pitch = 0;
  float* copy = nullptr;
};

struct Convolve {
  Maps x, packed;
  Vector<float> b;
  Maps y;
  Filters filters;
  Window window;
  Arithmetic arithmetic;

  void run(Work& work) const {
    const Multiplier multiply(arithmetic, work);
    const View out = work.of_near(y);
    const Patches patches(work.of_far(x), out, window, work.scratch);
    Blocks start = biases(b, work);
    if (work.measuring()) return;
    patches.each([&](const float* data, int64_t pitch, Range terms) {
      multiply(Rows{data, pitch}, filters.of(packed).from(terms.first, work.near.first_block()), out.pixels(), terms.count(),
               work.near.blocks(), start, Blocks::of(out));
      start = Blocks::of(out);
    });
  }
};
STEP(Convolve)

// A 1 x 1 convolution in another layer's sweep.
struct Expand : Convolve {
  void run(Work& work) const {
    work.far = {work.near.rows, {0, x.channels}};
    Convolve::run(work);
  }
};
STEP(Expand)

// sums[term][k] += sum over pixels of patch[pixel][term] dy[pixel][k]
struct ConvolveGradient {
  Maps x, dy, sums;
  Filters filters;
  Window window;
  Arithmetic arithmetic;

  void run(Work& work) const {
    const Multiplier multiply(arithmetic, work);
    const View gradients = work.of_near(dy);
    const Patches patches(work.of_far(x), gradients, window, work.scratch);
    if (work.measuring()) return;
    patches.each([&](const float* data, int64_t pitch, Range terms) {
      const Blocks out = filters.of(sums, work.slot).from(terms.first, work.near.first_block());
      multiply(Columns{data, pitch}, Blocks::of(gradients), terms.count(), gradients.pixels(), work.near.blocks(),
               work.starts ? Blocks::zeros() : out, out);
    });
  }
};
STEP(ConvolveGradient)

// The input gradient of a strided convolution. Each output pixel's share for each tap is added to the input under it.
struct Scatter {
  Maps dy, packed, dx;
  Filters filters;
  Window window;
  Arithmetic arithmetic;

  void run(Work& work) const {
    const Multiplier multiply(arithmetic, work);
    const View in = work.of_far(dy), out = work.of_near(dx);
    const int64_t taps = filters.taps, at_once = divide_up(12, taps), pitch = at_once * taps | 1;
    Lanes* shares = work.scratch.take<Lanes>(in.pixels() * pitch);  // [pixel][block][tap]
    if (work.measuring()) return;
    for (int64_t pixel = 0; pixel < out.pixels(); pixel++) memset(out[pixel], 0, work.near.blocks() * sizeof(Lanes));
    for (int64_t block = 0; block < work.near.blocks(); block += at_once) {
      const int64_t blocks = smaller(at_once, work.near.blocks() - block);
      multiply(Rows{in.data, in.pitch}, filters.of(packed).from(0, (work.near.first_block() + block) * taps), in.pixels(), dy.channels,
               blocks * taps, Blocks::zeros(), {shares, pitch, 1});
      in.each_image([&](int64_t image, Range rows) {
        for (int64_t p = rows.first; p < rows.last; p++)
          for (int64_t r = 0; r < window.height; r++)
            if (float* row = out.row(image, p * window.stride_y - window.top + r * window.dilation_y))
              add_row(shares + in.pixel(image * dy.height + p) * pitch + r * window.width, pitch, blocks, row + block * kLanes);
      });
    }
  }

  void add_row(const Lanes* shares, int64_t pitch, int64_t blocks, float* row) const {
    const int64_t taps = filters.taps;
    for (int64_t q = 0; q < dy.width; q++, shares += pitch)
      for (int64_t s = 0; s < window.width; s++) {
        const int64_t column = q * window.stride_x - window.left + s * window.dilation_x;
        if (uint64_t(column) >= uint64_t(dx.width)) continue;
        Lanes* out = reinterpret_cast<Lanes*>(row + column * dx.pitch);
        for (int64_t block = 0; block < blocks; block++)
          UNROLL for (int p = 0; p < kParts; p++) out[block].part[p] += shares[block * taps + s].part[p];
      }
  }
};
STEP(Scatter)

}  // namespace channels_last
