// Max and average pooling, as sources for EachRun. Pooling is 0 for the maximum, 1 for a mean that counts the
// padding, and 2 for one that does not.
// x: [N][H][W][C]   y, winners: [N][P][Q][C]

// A small window's loops are unrolled, so that its loads are in flight together.
template <class G>
constexpr int kTapsAtOnce = G::kTaps <= 16 ? 16 : 1;

// Along one axis, how many places the mean of window i counts.
template <int Pooling>
INLINE int counted(int i, int size, int stride, int padding, int side) {
  if (Pooling == 1) return min(size, side + 2 * padding - i * stride);
  return min(i * stride - padding + size, side) - max(i * stride - padding, 0);
}

template <class G, int Pooling>
INLINE int counted(int p, int q) {
  return counted<Pooling>(p, G::R, G::StrideY, G::Top, G::H) * counted<Pooling>(q, G::S, G::StrideX, G::Left, G::W);
}

// Winners, if wanted, gets the tap of each window's first largest value.
template <class G, int Pooling, class X, class Winners>
struct Pooled {
  EXPRESSION {
    Run<V> pooled = {}, winners;
    FOR_EACH(v, V) winners.at[v] = -1;
#pragma unroll(kTapsAtOnce<G>)
    for (int tap = 0; tap < G::kTaps; tap++) {
      const int pixel = G::seen(spot.pixel, tap);
      const Run<V> x = X::of(Spot<V>{spot.o, G::C, G::H * G::W, max(pixel, 0), spot.channel, {}});
      FOR_EACH(v, V) {
        if (Pooling) pooled.at[v] += pixel < 0 ? 0 : x.at[v];
        else if (pixel >= 0 && (winners.at[v] < 0 || x.at[v] > pooled.at[v])) pooled.at[v] = x.at[v], winners.at[v] = tap;
      }
    }
    if constexpr (kIsWanted<Winners>) Winners::put(spot.o, spot.pixel, spot.channel, G::C, winners);
    RETURN_EACH(v, (Pooling ? pooled.at[v] / counted<G, Pooling>(spot.pixel / G::Q % G::P, spot.pixel % G::Q) : pooled.at[v]));
  }
};

// Each input gathers from the windows that hold it.
template <class G, int Pooling, class Gradient, class Winners>
struct Unpooled {
  static constexpr int kDown = divided_up(G::R, G::StrideY), kAcross = divided_up(G::S, G::StrideX);

  EXPRESSION {
    const unsigned pixel = spot.pixel, row = pixel / G::W % G::H + G::Top, column = pixel % G::W + G::Left;
    Run<V> sum = {};
#pragma unroll(kTapsAtOnce<G>)
    for (int i = 0; i < kDown * kAcross; i++) {
      const unsigned p = row / G::StrideY - i / kAcross, q = column / G::StrideX - i % kAcross;
      const unsigned r = row - p * G::StrideY, s = column - q * G::StrideX;
      if (p >= G::P || q >= G::Q || r >= G::R || s >= G::S) continue;
      const Spot<V> window{spot.o, G::C, G::P * G::Q, int((pixel / (G::H * G::W) * G::P + p) * G::Q + q), spot.channel, {}};
      const Run<V> dy = Gradient::of(window);
      if constexpr (Pooling) {
        FOR_EACH(v, V) sum.at[v] += dy.at[v] / counted<G, Pooling>(p, q);
      } else {
        const Run<V> winners = At<Winners>::of(window);
        FOR_EACH(v, V) sum.at[v] += winners.at[v] == r * G::S + s ? dy.at[v] : 0;
      }
    }
    return sum;
  }
};
