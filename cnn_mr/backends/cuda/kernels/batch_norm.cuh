// Batch normalisation's figures for each channel. Expressions apply them, in whichever kernel needs the result.
// coefficients: [mean, 1 / deviation, weight / deviation, bias][C]   slopes: [2][C]
// statistics: [C][mean, variance]   moments: [C][3]

template <class Weights, class Biases, class Coefficients>
INLINE void put_coefficients(const Operands& o, int c, float mean, float variance_and_epsilon) {
  const float inverse = 1 / sqrtf(variance_and_epsilon);
  const float values[] = {mean, inverse, Weights::value(o, c) * inverse, Biases::value(o, c)};
  FOR_EACH(row, 4) Coefficients::of(o)[row * o.channels + c] = values[row];
}

// One thread per channel.
template <class Weights, class Biases, class Statistics, class Epsilon, class Coefficients>
struct FixedCoefficients {
  static INLINE void run(const Operands& o) {
    const int c = blockIdx.x * blockDim.x + threadIdx.x;
    if (c >= o.items) return;
    const float mean = Statistics::value(o, 2 * c), variance = Statistics::value(o, 2 * c + 1);
    put_coefficients<Weights, Biases, Coefficients>(o, c, mean, variance + Epsilon::of(o));
  }
};

// From the sums of d and of d * d, where d is a value less the batch's first in its channel. Without that shift,
// a variance from one pass would lose its digits to a large mean.
template <class Cursor, class X, class Weights, class Biases, class Epsilon, class Keep, class Moments, class Coefficients>
struct BatchCoefficients {
  static INLINE void put(const Operands& o, int, int c, const float (&totals)[2]) {
    const int samples = samples_present<Cursor>(o), count = max(samples, 1) * o.area;
    const float shift = totals[0] / count, mean = X::value(o, c) + shift;
    const float variance = fmaxf(totals[1] / count - shift * shift, 0);
    put_coefficients<Weights, Biases, Coefficients>(o, c, mean, variance + Epsilon::of(o));
    if (!samples) return;
    double* moments = Moments::of(o) + 3 * c;
    moments[0] = Keep::of(o) * moments[0] + samples;
    moments[1] = Keep::of(o) * moments[1] + samples * double(mean);
    moments[2] = Keep::of(o) * moments[2] + samples * (variance + double(mean) * mean);
  }
};

// From the sums of dy times the normalised input, and of dy. Then dx = (dy + centred x * slopes[0] + slopes[1]) * scale.
template <class Cursor, class Coefficients, class Parameters, class Slopes>
struct BatchSlopes {
  static INLINE void put(const Operands& o, int, int c, const float (&totals)[2]) {
    const int count = max(samples_present<Cursor>(o), 1) * o.area;
    Slopes::of(o)[c] = -totals[0] * Coefficients::value(o, o.channels + c) / count;
    Slopes::of(o)[o.channels + c] = -totals[1] / count;
    Parameters::put(o, 0, c, totals);
  }
};
