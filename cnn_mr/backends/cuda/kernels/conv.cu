// Convolution as implicit matrix products. A block takes a few feature maps, and its threads take their neurons or
// their weights. Samples are on the grid too, which is what fills the device.
// x: [N][C][H][W]   w: [K][C][R][S]   y: [N][K][P][Q]

template <int n, int c, int h, int w, int k, int p, int q, int r, int s, int stride_y, int stride_x, int top, int left,
          int dilation_y, int dilation_x>
struct Conv {
  static constexpr int N = n, C = c, H = h, W = w, K = k, P = p, Q = q, R = r, S = s, kTaps = c * r * s;

  // What the output neuron at (row, column) sees through a weight.
  static INLINE float seen(const float* x, int sample, int row, int column, int tap) {
    row = row * stride_y - top + tap / S % R * dilation_y, column = column * stride_x - left + tap % S * dilation_x;
    return row >= 0 && row < H && column >= 0 && column < W ? x[((sample * C + tap / (R * S)) * H + row) * W + column] : 0;
  }

  // The gradient of the output neuron, if there is one, that sees the input at (row, column) through a place in the window.
  static INLINE float gradient(const float* dy, int sample, int channel, int row, int column, int place) {
    row += top - place / S * dilation_y, column += left - place % S * dilation_x;
    if (row < 0 || column < 0 || row % stride_y || column % stride_x) return 0;
    row /= stride_y, column /= stride_x;
    return row < P && column < Q ? dy[((sample * K + channel) * P + row) * Q + column] : 0;
  }
};

// Output feature maps on blocks, neurons on threads. With Pool, a thread's four neurons are one 2 x 2 window.
// a: w   b: x   extra: the biases   out: y, after the activation   second_out: y after max pooling
template <class G, int Function, bool Pool>
struct ConvForward : Operands {
  static constexpr int kRows = G::K, kColumns = G::N * G::P * G::Q, kTerms = G::kTaps, kPlane = G::P * G::Q;
  static constexpr bool kLeftAlongTerms = true, kRightAlongTerms = false;

  static INLINE int neuron(int column) {
    int i = column % kPlane;
    if constexpr (Pool) return (i / (2 * G::Q) * 2 + i / 2 % 2) * G::Q + i % (2 * G::Q) / 4 * 2 + i % 2;
    else return i;
  }

  INLINE float left(int k, int tap) const { return a[k * kTerms + tap]; }
  INLINE float right(int tap, int column) const {
    return G::seen(b, column / kPlane, neuron(column) / G::Q, neuron(column) % G::Q, tap);
  }
  INLINE void store(int k, int column, const float* sums) const {
    float best = 0;
    each_of_four<kColumns>(column, [&](int j) {
      float value = activate(Function, sums[j] + extra[k]);
      out[((column + j) / kPlane * G::K + k) * kPlane + neuron(column + j)] = value;
      if (j == 0 || value > best) best = value;
    });
    if constexpr (Pool) second_out[(column / kPlane * G::K + k) * (kPlane / 4) + column % kPlane / 4] = best;
  }
};

// Input feature maps on blocks, neurons on threads. Function is the activation that made x, if it is included.
// a: w   b: dy   extra: what that activation kept   out: dx
template <class G, int Function>
struct ConvBackward : Operands {
  static constexpr int kArea = G::R * G::S, kPlane = G::H * G::W;
  static constexpr int kRows = G::C, kColumns = G::N * kPlane, kTerms = G::K * kArea;
  static constexpr bool kLeftAlongTerms = true, kRightAlongTerms = false;

  INLINE float left(int c, int term) const { return a[(term / kArea * G::C + c) * kArea + term % kArea]; }
  INLINE float right(int term, int column) const {
    return G::gradient(b, column / kPlane, term / kArea, column % kPlane / G::W, column % G::W, term % kArea);
  }
  INLINE void store(int c, int column, const float* sums) const {
    each_of_four<kColumns>(column, [&](int j) {
      int at = ((column + j) / kPlane * G::C + c) * kPlane + (column + j) % kPlane;
      out[at] = Function == kIdentity ? sums[j] : deactivate(Function, extra[at], sums[j]);
    });
  }
};

// Output feature maps on blocks, weights on threads. The bias is one more weight, whose input is 1.
// a: dy   b: x   out: dw   second_out: db
template <class G>
struct ConvGradient : Operands {
  static constexpr int kPlane = G::P * G::Q, kRows = G::K, kColumns = G::kTaps + 1, kTerms = G::N * kPlane;
  static constexpr bool kLeftAlongTerms = true, kRightAlongTerms = true;

  INLINE float left(int k, int term) const { return a[(term / kPlane * G::K + k) * kPlane + term % kPlane]; }
  INLINE float right(int term, int tap) const {
    return tap == G::kTaps ? 1 : G::seen(b, term / kPlane, term % kPlane / G::Q, term % G::Q, tap);
  }
  INLINE void store(int k, int tap, const float* sums) const {
    each_of_four<kColumns>(tap, [&](int j) { put(tap + j == G::kTaps ? second_out + k : out + k * G::kTaps + tap + j, sums[j]); });
  }
};

// ConvForward for Count of a sequence's steps, from First on.
template <class G, int First, int Count>
struct StepsForward : Operands {
  static constexpr int kRows = G::K, kColumns = G::N * Count, kTerms = G::kTaps;
  static constexpr bool kLeftAlongTerms = true, kRightAlongTerms = false;

  INLINE float left(int k, int tap) const { return a[k * kTerms + tap]; }
  INLINE float right(int tap, int column) const {
    return G::seen(b, column / Count, (First + column % Count) / G::Q, (First + column % Count) % G::Q, tap);
  }
  INLINE void store(int k, int column, const float* sums) const {
    each_of_four<kColumns>(column, [&](int j) {
      out[((column + j) / Count * G::K + k) * G::P * G::Q + First + (column + j) % Count] = sums[j] + extra[k];
    });
  }
};
