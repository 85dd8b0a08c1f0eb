// Layer normalisation, and other sums over a pixel's channels. One warp for each of the `items` pixels, whose lanes
// take runs of channels. A later pass over a pixel finds it in the cache.
// saved: [N][pixels][mean, 1 / deviation]

template <int V>
struct PixelOfWarp {
  const Operands& o;
  const int pixel = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;

  template <class Body>
  INLINE void each_run(Body body) const {
    for (int channel = threadIdx.x % 32 * V; channel < o.channels; channel += 32 * V)
      body(Spot<V>{o, o.channels, o.area, pixel, channel, {}});
  }

  // Every lane gets the same mean, over the channels, of the runs that `values` gives.
  template <class Values>
  INLINE float mean(Values values) const {
    float sum = 0;
    each_run([&](const Spot<V>& spot) {
      const Run<V> run = values(spot);
      FOR_EACH(v, V) sum += run.at[v];
    });
    FOR_EACH(level, 5) sum += exchanged(sum, 1 << level);
    return sum / o.channels;
  }
};

// Its stores are given the normalised input.
template <class X, class Epsilon, class Saved, class Results, int V>
struct NormalisePixels {
  static INLINE void run(const Operands& o) {
    const PixelOfWarp<V> warp{o};
    if (warp.pixel >= o.items) return;
    const float mean = warp.mean([](const Spot<V>& spot) { return X::of(spot); });
    const float variance = warp.mean([&](const Spot<V>& spot) {
      const Run<V> x = X::of(spot);
      RETURN_EACH(v, (x.at[v] - mean) * (x.at[v] - mean));
    });
    const float inverse = 1 / sqrtf(variance + Epsilon::of(o));
    warp.each_run([&](Spot<V> spot) {
      const Run<V> x = X::of(spot);
      FOR_EACH(v, V) spot.given.at[v] = (x.at[v] - mean) * inverse;
      Results::put(spot);
    });
    if (threadIdx.x % 32 < 2) Saved::of(o)[2 * warp.pixel + threadIdx.x % 32] = threadIdx.x % 32 ? inverse : mean;
  }
};

// With N the normalised input and G its gradient, its stores are given G - mean(G) - N * mean(G * N).
template <class N, class G, class Results, int V>
struct NormalisePixelsBackward {
  static INLINE void run(const Operands& o) {
    const PixelOfWarp<V> warp{o};
    if (warp.pixel >= o.items) return;
    const float weighted = warp.mean([](const Spot<V>& spot) { return Times<G, N>::of(spot); });
    const float plain = warp.mean([](const Spot<V>& spot) { return G::of(spot); });
    warp.each_run([&](Spot<V> spot) {
      const Run<V> n = N::of(spot), g = G::of(spot);
      FOR_EACH(v, V) spot.given.at[v] = g.at[v] - plain - n.at[v] * weighted;
      Results::put(spot);
    });
  }
};
