// Sums for each channel, over the pixels of a batch or of each sample: statistics, means and small gradients.
//
// There are `items` to add in each group. Terms has kSums sums, and a function that adds an item to them.
// Finish gets a channel's totals. If the items are shared among several `splits`, their sums go to Partial, and
// a second launch of the same kernel adds those.
// Blocks: [split][group][stretch of channels]. Threads: [item][lane], with a run of channels for each of the `lanes`.
// partial: [group][split][sum][C]
template <class Terms, class Finish, class Partial, int V>
struct Sums {
  static constexpr int M = Terms::kSums;

  static INLINE void run(const Operands& o) {
    __shared__ Run<V> shares[M][MAX_THREADS];
    const int stretches = divided_up(o.channels, o.lanes * V), groups = gridDim.x / (stretches * o.splits);
    const int first = blockIdx.x % stretches * o.lanes * V, group = blockIdx.x / stretches % groups;
    const int split = blockIdx.x / (stretches * groups), rows = blockDim.x / o.lanes, row = threadIdx.x / o.lanes;
    const int channel = first + threadIdx.x % o.lanes * V;

    Run<V> sums[M] = {};
    if (row < rows && channel < o.channels)
#pragma unroll(Terms::kAtOnce)
      for (int item = split * rows + row; item < o.items; item += o.splits * rows) Terms::add(o, group, item, channel, sums);
    FOR_EACH(m, M) shares[m][threadIdx.x] = sums[m];
    __syncthreads();  // The shares are whole.

    const int offset = threadIdx.x;
    if (offset >= o.lanes * V || first + offset >= o.channels) return;
    float totals[M] = {};
#pragma unroll 4
    for (int from = 0; from < rows; from++) FOR_EACH(m, M) totals[m] += shares[m][from * o.lanes + offset / V].at[offset % V];
    if constexpr (kIsWanted<Partial>) {
      FOR_EACH(m, M) Partial::of(o)[((group * o.splits + split) * M + m) * o.channels + first + offset] = totals[m];
    } else {
      Finish::put(o, group, first + offset, totals);
    }
  }
};

// The terms of that second launch.
template <class Partial, int M>
struct Splits {
  static constexpr int kSums = M, kAtOnce = 4;

  static INLINE void add(const Operands& o, int group, int split, int channel, Run<1> (&sums)[M]) {
    FOR_EACH(m, M) sums[m].at[0] += Partial::value(o, ((group * o.items + split) * M + m) * o.channels + channel);
  }
};

// The sum of each expression, where the items are pixels.
template <class... Each>
struct Values {
  static constexpr int kSums = sizeof...(Each), kAtOnce = 4;

  template <int V>
  static INLINE void add(const Operands& o, int group, int item, int channel, Run<V> (&sums)[kSums]) {
    const Spot<V> spot{o, o.channels, o.area, group * o.items + item, channel, {}};
    const Run<V> values[] = {Each::of(spot)...};
    FOR_EACH(m, kSums) FOR_EACH(v, V) sums[m].at[v] += values[m].at[v];
  }
};

// Each group is a sample, whose sums are feature maps of one pixel.
template <class Results>
struct OfSamples {
  static INLINE void put(const Operands& o, int sample, int channel, const float (&totals)[1]) {
    Results::put(Spot<1>{o, o.channels, 1, sample, channel, {totals[0]}});
  }
};

// The gradients of a weight and a bias for each channel.
template <class Weights, class Biases>
struct OfParameters {
  static INLINE void put(const Operands& o, int, int channel, const float (&totals)[2]) {
    Weights::accumulate(o, channel, totals[0]);
    Biases::accumulate(o, channel, totals[1]);
  }
};
