// Convolution as implicit matrix products: problems for product.cuh. A dense layer is a convolution whose window is
// its whole input.
// x: [N][H][W][C]   y: [N][P][Q][K]   w, dw: [K][C][R][S]   packed filters: [K][R][S][C]

// One thread for each of the `items` packed values. `area` is the window's.
template <class Weights, class Packed>
struct PackFilters {
  static INLINE void run(const Operands& o) {
    const unsigned item = blockIdx.x * blockDim.x + threadIdx.x, C = o.channels, taps = o.area;
    if (item >= unsigned(o.items)) return;
    const unsigned c = item % C, tap = item / C % taps, k = item / (C * taps);
    Packed::put(o, k * taps + tap, c, C, Weights::template run<1>(o, (k * C + c) * taps + tap));
  }
};

// Filters that are packed, or else read where they lie among the weights.
template <class G, class Values, bool IsPacked>
struct FiltersIn : Values {
  static constexpr int kWidth = IsPacked || G::kTaps == 1 ? Values::width(G::C) : 1;

  static INLINE int at(int k, int tap, int c) {
    return IsPacked ? (k * G::kTaps + tap) * Values::pitch(G::C) + c : (k * G::C + c) * G::kTaps + tap;
  }
};

// Output pixels by output channels. It takes Count of each sample's pixels, from First on.
template <class G, class X, class Filters, bool IsPacked, class Results, int First, int Count>
struct ConvForward {
  using Left = X;
  using Right = FiltersIn<G, Filters, IsPacked>;
  static constexpr int kPitch = X::pitch(G::C), kPhases = 1, kRun = run_for(G::K);
  static constexpr int kRows = G::N * Count, kColumns = G::K, kTerms = G::kTaps * kPitch;
  static constexpr int kLeftWidth = X::width(G::C), kRightWidth = Right::kWidth;
  static constexpr bool kLeftAlongTerms = true, kRightAlongTerms = true, kSumsLeft = false;

  INLINE ConvForward(int) {}
  INLINE int terms() const { return kTerms; }

  static INLINE int pixel(unsigned row) { return Count == G::P * G::Q ? row : row / Count * G::P * G::Q + First + row % Count; }

  INLINE int left(int row, unsigned term) const {
    return G::kTaps == 1 ? G::seen(pixel(row), 0, kPitch, term) : G::seen(pixel(row), term / kPitch, kPitch, term % kPitch);
  }
  INLINE int right(int k, unsigned term) const {
    return IsPacked || G::kTaps == 1 ? k * kTerms + term : Right::at(k, term / kPitch, term % kPitch);
  }
  INLINE void store(const Operands& o, int row, int k, const Run<kRun>& sums) const {
    Results::put(Spot<kRun>{o, G::K, G::P * G::Q, pixel(row), k, sums});
  }
};

constexpr int common_divisor(int a, int b) { return b ? common_divisor(b, a % b) : a; }

// Along one axis, the taps through which some output sees the inputs whose place is `phase` modulo the stride.
template <int Size, int Stride, int Padding, int Dilation>
struct TapsOfPhase {
  static constexpr int kStep = Stride / common_divisor(Stride, Dilation), kMost = divided_up(Size, kStep);
  int phase, first, count;

  INLINE TapsOfPhase(int phase) : phase(Stride == 1 ? 0 : phase), first(Dilation == 1 ? (phase + Padding) % Stride : 0) {
    if (Stride == 1) first = 0;
    if constexpr (Stride > 1 && Dilation > 1)
      while (first < Size && (phase + Padding - first * Dilation) % Stride) first++;
    count = first < Size ? divided_up(Size - first, kStep) : 0;
  }

  // i / count. The count is kMost or one less, and dividing by a constant is far cheaper.
  INLINE unsigned rounds_in(unsigned i) const { return count == kMost ? i / kMost : i / (kMost > 1 ? kMost - 1 : 1); }
  INLINE int tap(int i) const { return first + i * kStep; }
  // Through that tap, input number j of the phase is seen by output j + shift.
  INLINE int shift(int i) const { return (phase + Padding - first * Dilation) / Stride - i * (kStep * Dilation / Stride); }
};

// Input pixels by input channels. With a stride, each phase of the pixels is a product of its own, over only the taps
// that reach it.
template <class G, class Gradient, class Filters, bool IsPacked, class Results>
struct ConvBackward {
  using Left = Gradient;
  using Right = FiltersIn<G, Filters, IsPacked>;
  using Down = TapsOfPhase<G::R, G::StrideY, G::Top, G::DilationY>;
  using Across = TapsOfPhase<G::S, G::StrideX, G::Left, G::DilationX>;
  static constexpr int kHeight = divided_up(G::H, G::StrideY), kWidth = divided_up(G::W, G::StrideX);
  static constexpr int kPitch = Gradient::pitch(G::K), kPhases = G::StrideY * G::StrideX, kRun = run_for(G::C);
  static constexpr int kRows = G::N * kHeight * kWidth, kColumns = G::C, kTerms = Down::kMost * Across::kMost * kPitch;
  static constexpr int kLeftWidth = Gradient::width(G::K), kRightWidth = Right::kWidth;
  static constexpr bool kLeftAlongTerms = true, kRightAlongTerms = false, kSumsLeft = false;
  const Down down;
  const Across across;

  INLINE ConvBackward(int phase) : down(phase / G::StrideX), across(phase % G::StrideX) {}
  INLINE int terms() const { return down.count * across.count * kPitch; }

  INLINE int left(unsigned row, unsigned term) const {
    if constexpr (G::kIsPointwise) return row * kPitch + term;
    const unsigned tap = term / kPitch, i = across.rounds_in(tap), j = tap - i * across.count;
    const unsigned p = row / kWidth % kHeight + down.shift(i), q = row % kWidth + across.shift(j);
    return p < G::P && q < G::Q ? int(((row / (kHeight * kWidth) * G::P + p) * G::Q + q) * kPitch + term % kPitch) : -1;
  }
  INLINE int right(int c, unsigned term) const {
    const unsigned tap = G::kTaps == 1 ? 0 : term / kPitch, k = term - tap * kPitch;
    const unsigned i = across.rounds_in(tap), j = tap - i * across.count;
    return kPitch == G::K || k < G::K ? Right::at(k, down.tap(i) * G::S + across.tap(j), c) : -1;
  }
  INLINE void store(const Operands& o, unsigned row, int c, const Run<kRun>& sums) const {
    const int h = row / kWidth % kHeight * G::StrideY + down.phase, w = row % kWidth * G::StrideX + across.phase;
    if ((G::H % G::StrideY && h >= G::H) || (G::W % G::StrideX && w >= G::W)) return;
    const int pixel = kPhases == 1 ? row : (row / (kHeight * kWidth) * G::H + h) * G::W + w;
    Results::put(Spot<kRun>{o, G::C, G::H * G::W, pixel, c, sums});
  }
};

// Output channels by weights, summed over the output's pixels. The biases' gradients are the sums of the left matrix.
template <class G, class X, class Gradient, class Weights, class Biases>
struct ConvGradient {
  using Left = Gradient;
  using Right = X;
  static constexpr int kPitch = X::pitch(G::C), kPhases = 1, kRun = 1;
  static constexpr int kRows = G::K, kColumns = G::kTaps * kPitch, kTerms = G::N * G::P * G::Q;
  static constexpr int kLeftWidth = Gradient::width(G::K), kRightWidth = X::width(G::C);
  static constexpr bool kLeftAlongTerms = false, kRightAlongTerms = false, kSumsLeft = kIsWanted<Biases>;

  INLINE ConvGradient(int) {}
  INLINE int terms() const { return kTerms; }

  INLINE int left(int k, int pixel) const { return pixel * Gradient::pitch(G::K) + k; }
  INLINE int right(unsigned column, int pixel) const {
    return G::kTaps == 1 ? G::seen(pixel, 0, kPitch, column) : G::seen(pixel, column / kPitch, kPitch, column % kPitch);
  }
  INLINE void store(const Operands& o, int k, unsigned column, const Run<1>& sum) const {
    if (kSumsLeft && column == kColumns) Biases::accumulate(o, k, sum.at[0]);
    else if (kPitch == G::C || column % kPitch < G::C)
      Weights::accumulate(o, (k * G::C + column % kPitch) * G::kTaps + column / kPitch, sum.at[0]);
  }
};
