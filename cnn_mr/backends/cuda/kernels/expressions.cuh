// Work on each neuron by itself, as types that nest. A kernel evaluates them where it reads or writes feature maps,
// so what lies between two kernels is never stored. Each has a function `of`, which gives its values at a Spot.

// A run of channels of one of the batch's pixels. `given` is what the kernel itself has computed there.
template <int V>
struct Spot {
  const Operands& o;
  int channels, area, pixel, channel;
  Run<V> given;

  INLINE int sample() const { return unsigned(pixel) / unsigned(area); }
};

#define EXPRESSION template <int V> static INLINE Run<V> of(const Spot<V>& spot)

// Returns the run whose value number v is `formula`.
#define RETURN_EACH(v, formula)           \
  Run<V> result;                          \
  FOR_EACH(v, V) result.at[v] = (formula); \
  return result

struct Given {
  EXPRESSION { return spot.given; }
};

template <class Maps>
struct At {
  EXPRESSION { return Maps::template run<V>(spot.o, spot.pixel * spot.channels + spot.channel); }
};

// values: [row][C]
template <class Values, int Row>
struct ByChannel {
  EXPRESSION { return Values::template run<V>(spot.o, Row * spot.channels + spot.channel); }
};

// values: [N][C]
template <class Values>
struct BySample {
  EXPRESSION { return Values::template run<V>(spot.o, spot.sample() * spot.channels + spot.channel); }
};

// values: [N][pixels][Count], or if they are `Whole` samples' [N][Count]
template <class Values, int Which, int Count, bool Whole>
struct ByPixel {
  EXPRESSION { RETURN_EACH(v, Values::value(spot.o, (Whole ? spot.sample() : spot.pixel) * Count + Which)); }
};

template <class Value>
struct Constant {
  EXPRESSION { RETURN_EACH(v, Value::of(spot.o)); }
};

template <class A, class B>
struct Plus {
  EXPRESSION {
    const Run<V> a = A::of(spot), b = B::of(spot);
    RETURN_EACH(v, a.at[v] + b.at[v]);
  }
};

template <class A, class B>
struct Minus {
  EXPRESSION {
    const Run<V> a = A::of(spot), b = B::of(spot);
    RETURN_EACH(v, a.at[v] - b.at[v]);
  }
};

template <class A, class B>
struct Times {
  EXPRESSION {
    const Run<V> a = A::of(spot), b = B::of(spot);
    RETURN_EACH(v, a.at[v] * b.at[v]);
  }
};

// a * b + c, rounded once, so that every kernel that computes it again gets the same bits.
template <class A, class B, class C>
struct TimesPlus {
  EXPRESSION {
    const Run<V> a = A::of(spot), b = B::of(spot), c = C::of(spot);
    RETURN_EACH(v, fmaf(a.at[v], b.at[v], c.at[v]));
  }
};

template <int Function, class X>
struct Activated {
  EXPRESSION {
    const Run<V> x = X::of(spot);
    RETURN_EACH(v, activate(Function, x.at[v]));
  }
};

template <int Function, class Kept, class Gradient>
struct Deactivated {
  EXPRESSION {
    const Run<V> kept = Kept::of(spot), dy = Gradient::of(spot);
    RETURN_EACH(v, deactivate(Function, kept.at[v], dy.at[v]));
  }
};

// Zero in the places past the last sample.
template <class Cursor, class X>
struct Present {
  EXPRESSION {
    const Run<V> x = X::of(spot);
    const bool is_present = spot.pixel < samples_present<Cursor>(spot.o) * spot.area;
    RETURN_EACH(v, is_present ? x.at[v] : 0);
  }
};

template <class Maps, class Expression>
struct Store {
  using Target = Maps;
  using Value = Expression;
};

// What a kernel does with its results.
template <class... Each>
struct Stores {
  template <int V>
  static INLINE void put(const Spot<V>& spot) {
    const Run<V> values[] = {Each::Value::of(spot)...};
    int next = 0;
    (Each::Target::put(spot.o, spot.pixel, spot.channel, spot.channels, values[next++]), ...);
  }
};

// One thread for each run of channels, of which there are `items`. Its stores are given the values of Source.
template <class Source, class Results, int V>
struct EachRun {
  static INLINE void run(const Operands& o) {
    const unsigned item = blockIdx.x * blockDim.x + threadIdx.x, runs = o.channels / V;
    if (item >= unsigned(o.items)) return;
    Spot<V> spot{o, o.channels, o.area, int(item / runs), int(item % runs * V), {}};
    spot.given = Source::of(spot);
    Results::put(spot);
  }
};
