// A specialised kernel is a type with a function `run`, which terms.py puts together from the templates in these files.
// Its memory and its numbers are template parameters too, which say where among the Operands to find them.

struct Operands {
  void* pointers[MAX_OPERANDS];
  float numbers[MAX_OPERANDS];
  int batch, skip, samples;  // This launch takes `samples` of the batch, after the first `skip`.
  int channels, area;        // Of the feature maps that it works on.
  int items, lanes, splits;  // How its work is shared out. Each kernel says which it uses.
};

// Without the 1, the compiler would spill a few registers to fit more blocks on a multiprocessor.
#define SPECIALISE(name, threads, ...) \
  extern "C" __global__ void __launch_bounds__(threads, 1) name(const Operands o) { __VA_ARGS__::run(o); }

// V neighbouring channels of a pixel, which move as one load or store. V is 4 if that divides the channels, or else 1.
template <int V>
struct alignas(4 * V) Run {
  float at[V];
};

#define FOR_EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

constexpr int run_for(int channels) { return channels % 4 ? 1 : 4; }
constexpr int divided_up(int count, int by) { return (count + by - 1) / by; }

template <int I>
struct Number {
  static INLINE float of(const Operands& o) { return o.numbers[I]; }
};

// A tensor, a vector or a slice of one. It is Aligned if it starts at a multiple of 16 bytes.
template <class T, int I, bool Aligned>
struct Array {
  using Value = T;

  // A pixel's values in bfloat16 are followed by zeros, up to a multiple of 16 bytes.
  static constexpr int pitch(int channels) { return sizeof(T) == 2 ? divided_up(channels, 8) * 8 : channels; }

  // How many of them can be copied at once.
  static constexpr int width(int channels) { return sizeof(T) == 2 ? 8 : Aligned ? run_for(channels) : 1; }

  static INLINE T* of(const Operands& o) { return static_cast<T*>(o.pointers[I]); }

  static INLINE T value(const Operands& o, int i) { return read_only(of(o) + i); }

  template <int V>
  static INLINE Run<V> run(const Operands& o, int first) {
    if constexpr (V == 4 && Aligned) {
      const float4 four = read_only(reinterpret_cast<const float4*>(of(o) + first));
      return {four.x, four.y, four.z, four.w};
    } else {
      Run<V> values;
      FOR_EACH(v, V) values.at[v] = value(o, first + v);
      return values;
    }
  }

  template <int V>
  static INLINE void put(const Operands& o, int pixel, int channel, int channels, const Run<V>& values) {
    T* to = of(o) + pixel * pitch(channels) + channel;
    if constexpr (sizeof(T) == 4) {
      *reinterpret_cast<Run<V>*>(to) = values;
    } else if constexpr (V == 4) {
      *reinterpret_cast<uint2*>(to) = {rounded_pair(values.at[0], values.at[1]), rounded_pair(values.at[2], values.at[3])};
      if (channels % 8 && channel + 4 == channels) *reinterpret_cast<uint2*>(to + 4) = {0, 0};
    } else {
      *to = Half(rounded_pair(values.at[0], 0));
      if (channel + 1 == channels) FOR_EACH(v, 7) if (channels + v < pitch(channels)) to[1 + v] = 0;
    }
  }

  // A weight's gradient. The later parts of a split batch add to it.
  static INLINE void accumulate(const Operands& o, int i, float share) { of(o)[i] = o.skip ? of(o)[i] + share : share; }
};

// In the place of an Array that is not wanted.
struct Nothing {
  static INLINE void accumulate(const Operands&, int, float) {}
};

template <class T>
constexpr bool kIsWanted = true;
template <>
constexpr bool kIsWanted<Nothing> = false;

// How many real samples this part of the batch has. It may be none.
template <class Cursor>
INLINE int samples_present(const Operands& o) {
  return max(0, min(o.samples, min(o.batch, Cursor::value(o, 1) - Cursor::value(o, 0) * o.batch) - o.skip));
}

// A sliding window. Output (p, q) sees the input from row p * StrideY - Top and column q * StrideX - Left.
// x: [N][H][W][C]   y: [N][P][Q][K]
template <int n, int c, int h, int w, int k, int p, int q, int r, int s, int stride_y, int stride_x, int top, int left,
          int dilation_y, int dilation_x>
struct Geometry {
  static constexpr int N = n, C = c, H = h, W = w, K = k, P = p, Q = q, R = r, S = s, kTaps = r * s;
  static constexpr int StrideY = stride_y, StrideX = stride_x, Top = top, Left = left;
  static constexpr int DilationY = dilation_y, DilationX = dilation_x;
  static constexpr bool kIsPointwise = kTaps * stride_y * stride_x == 1 && h == p && w == q;

  // The input pixel that an output pixel sees through a tap, or -1 in the padding. With a pitch, it is the place of
  // one of that pixel's channels.
  static INLINE int seen(unsigned pixel, unsigned tap, int pitch = 1, int channel = 0) {
    if constexpr (kIsPointwise) return pixel * pitch + channel;
    const unsigned row = pixel / Q % P * StrideY - Top + tap / S * DilationY;
    const unsigned column = pixel % Q * StrideX - Left + tap % S * DilationX;
    return row < H && column < W ? int(((pixel / (P * Q) * H + row) * W + column) * pitch + channel) : -1;
  }
};
