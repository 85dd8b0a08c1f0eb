// Depthwise convolution. A thread takes a run of channels along a Strip of neighbouring pixels, so that each value it
// loads serves several taps.
// x: [N][H][W][C]   filters: [R][S][C]   y: [N][P][Q][C]   dw: [C][R][S]

// Count pixels of a row, from `first` on, with zeros outside it. Those that nothing uses are never loaded.
template <class Maps, int Width, int C, int Count, int V>
INLINE void load_stretch(const Operands& o, int row, int first, int channel, Run<V> (&stretch)[Count]) {
  FOR_EACH(i, Count) {
    const bool is_inside = unsigned(first + i) < Width;
    stretch[i] = is_inside ? Maps::template run<V>(o, (row * Width + first + i) * C + channel) : Run<V>{};
  }
}

// The items of a launch: [sample][row][strip][run of channels], in feature maps of Height x Width.
template <int Height, int Width, int C, int Strip>
struct StripOfThread {
  static constexpr int V = run_for(C), kStrips = divided_up(Width, Strip);
  const unsigned item = blockIdx.x * blockDim.x + threadIdx.x, strip = item / (C / V);
  const int channel = item % (C / V) * V, column = strip % kStrips * Strip;
  const int row = strip / kStrips % Height, sample = strip / (kStrips * Height);

  template <class Results>
  INLINE void store(const Operands& o, const Run<V> (&sums)[Strip]) const {
    FOR_EACH(i, Strip) if (Width % Strip == 0 || column + i < Width)
      Results::put(Spot<V>{o, C, Height * Width, (sample * Height + row) * Width + column + i, channel, sums[i]});
  }
};

template <class G, int Strip>
constexpr int kSeenByStrip = (Strip - 1) * G::StrideX + (G::S - 1) * G::DilationX + 1;

template <class G, int Strip, class X, class Filters, class Results, int V>
struct DepthwiseForward {
  static INLINE void run(const Operands& o) {
    const StripOfThread<G::P, G::Q, G::C, Strip> strip;
    if (strip.item >= unsigned(o.items)) return;
    Run<V> sums[Strip] = {}, x[kSeenByStrip<G, Strip>];
#pragma unroll 1
    for (int r = 0; r < G::R; r++) {
      const int row = strip.row * G::StrideY - G::Top + r * G::DilationY;
      if (unsigned(row) >= G::H) continue;
      load_stretch<X, G::W, G::C>(o, strip.sample * G::H + row, strip.column * G::StrideX - G::Left, strip.channel, x);
      FOR_EACH(s, G::S) {
        const Run<V> w = Filters::template run<V>(o, (r * G::S + s) * G::C + strip.channel);
        FOR_EACH(i, Strip) FOR_EACH(v, V) sums[i].at[v] += w.at[v] * x[i * G::StrideX + s * G::DilationX].at[v];
      }
    }
    strip.template store<Results>(o, sums);
  }
};

// A strip is a whole number of strides, so the compiler knows which taps reach each of its pixels.
template <class G, int Strip, class Gradient, class Filters, class Results, int V>
struct DepthwiseBackward {
  // The outputs that see a strip begin up to this many columns before its own.
  static constexpr int kBefore = divided_up((G::S - 1) * G::DilationX, G::StrideX);

  static INLINE void run(const Operands& o) {
    const StripOfThread<G::H, G::W, G::C, Strip> strip;
    if (strip.item >= unsigned(o.items)) return;
    Run<V> sums[Strip] = {}, dy[kBefore + (Strip - 1 + G::Left) / G::StrideX + 1];
#pragma unroll 1
    for (int r = 0; r < G::R; r++) {
      const int row = strip.row + G::Top - r * G::DilationY;
      if (row < 0 || row % G::StrideY || row / G::StrideY >= G::P) continue;
      const int first = strip.column / G::StrideX - kBefore;
      load_stretch<Gradient, G::Q, G::C>(o, strip.sample * G::P + row / G::StrideY, first, strip.channel, dy);
      FOR_EACH(s, G::S) {
        const Run<V> w = Filters::template run<V>(o, (r * G::S + s) * G::C + strip.channel);
        FOR_EACH(i, Strip) {
          const int place = kBefore * G::StrideX + i + G::Left - s * G::DilationX;
          if (place % G::StrideX == 0) FOR_EACH(v, V) sums[i].at[v] += w.at[v] * dy[place / G::StrideX].at[v];
        }
      }
    }
    strip.template store<Results>(o, sums);
  }
};

// Terms for Sums. Each row of the window is a group, with a sum for each of its taps and one for the bias.
// The items are the output's strips.
template <class G, int Strip, class X, class Gradient>
struct DepthwiseTaps {
  static constexpr int kSums = G::S + 1, kAtOnce = 1, kStrips = divided_up(G::Q, Strip);

  template <int V>
  static INLINE void add(const Operands& o, int r, unsigned item, int channel, Run<V> (&sums)[kSums]) {
    const int column = item % kStrips * Strip, row = item / kStrips % G::P * G::StrideY - G::Top + r * G::DilationY;
    Run<V> dy[Strip], x[kSeenByStrip<G, Strip>];
    load_stretch<Gradient, G::Q, G::C>(o, item / kStrips, column, channel, dy);
    if (unsigned(row) < G::H) {
      load_stretch<X, G::W, G::C>(o, item / (kStrips * G::P) * G::H + row, column * G::StrideX - G::Left, channel, x);
      FOR_EACH(s, G::S) FOR_EACH(i, Strip) FOR_EACH(v, V)
        sums[s].at[v] += dy[i].at[v] * x[i * G::StrideX + s * G::DilationX].at[v];
    }
    FOR_EACH(i, Strip) FOR_EACH(v, V) sums[G::S].at[v] += dy[i].at[v];
  }
};

template <int R, int S, class Weights, class Biases>
struct OfDepthwiseTaps {
  static INLINE void put(const Operands& o, int r, int channel, const float (&totals)[S + 1]) {
    FOR_EACH(s, S) Weights::accumulate(o, (channel * R + r) * S + s, totals[s]);
    if (r == 0) Biases::accumulate(o, channel, totals[S]);
  }
};
