// Dense layers: outputs, input gradients and weight gradients.
// x: [G][I]   w: [K][I]   y: [G][K], where each element of x and y is 16 samples.
#include "arguments.h"
#include "product.h"
#include "transpose.h"

// out[g][row] = bias[row] + sum over terms of a[row][term] in[g][term]. Threads divide the rows, so that each reads
// only its part of the weights, which outnumber the neurons.
inline void dense_product(ScalarMatrix a, const float* bias, bool relu, const Tensor& in, const Tensor& out, Team& team) {
  int32_t* terms = team.local.take<int32_t>(in.size());
  int32_t* groups = team.local.take<int32_t>(in.groups());
  if (team.measuring()) return;
  Range rows = team.share(a.rows);
  product({a.data + rows.first * a.row_stride, rows.count(), a.row_stride, a.term_stride},
          {in.data, multiples(terms, in.size(), 1), in.size(), multiples(groups, in.groups(), in.size()), in.groups()},
          [data = out.data + rows.first, size = out.size(), bias = bias ? bias + rows.first : bias, relu](int64_t g) {
            return [=](int64_t row, int p, Part sum) {
              data[g * size + row].part[p] = bias ? rectified(sum + bias[row], relu) : sum;
            };
          });
}

struct DenseForward {
  Tensor x;
  Vector<float> w, b;
  Tensor y;
  int64_t relu;

  void run(Team& team) const { dense_product({w.data, y.size(), x.size(), 1}, b.data, relu, x, y, team); }
};
KERNEL(DenseForward)

struct DenseBackward {
  Tensor dy;
  Vector<float> w;
  Tensor dx;

  void run(Team& team) const { dense_product({w.data, dx.size(), 1, dx.size()}, nullptr, false, dy, dx, team); }
};
KERNEL(DenseBackward)

// dw[k][i] = sum over samples of dy[k][n] x[i][n]. With samples in the lanes, every weight would cost a sum across
// lanes for only a multiply-add or two. So x is transposed to put inputs in the lanes.
struct DenseGradient {
  Tensor x, dy;
  Vector<float> dw, db;

  void run(Team& team) const {
    int64_t inputs = x.size(), groups = x.groups(), samples = groups * kLanes, columns = divide_up(inputs, kLanes);
    Lanes* transposed = team.shared.take<Lanes>(columns * samples);  // [16 inputs][sample]
    Lanes* gradients = team.local.take<Lanes>(dy.size() * groups);  // [unit][group]
    int32_t* sample_offsets = team.local.take<int32_t>(samples);
    int32_t* column_offsets = team.local.take<int32_t>(columns);
    if (team.measuring()) return;

    team.share(groups, columns, [&](int64_t g, Range column_range) {
      for (int64_t column = column_range.first; column < column_range.last; column++)
        transpose_lanes(x.data + g * inputs + column * kLanes, 1, inputs - column * kLanes, transposed + column * samples + g * kLanes, 1);
    });
    Range units = team.share(dy.size());
    for (int64_t k = units.first; k < units.last; k++) {
      db[k] = 0;
      for (int64_t g = 0; g < groups; g++) db[k] += total(gradients[k * groups + g] = dy.data[g * dy.size() + k]);
    }
    team.wait();

    product({&gradients[0][0] + units.first * samples, units.count(), samples, 1},
            {transposed, multiples(sample_offsets, x.batch, 1), x.batch, multiples(column_offsets, columns, samples), columns},
            [out = dw.data + units.first * inputs, inputs](int64_t column) {
              return [=](int64_t k, int p, Part sum) {
                int64_t i = column * kLanes + p * kWidth;
                if (i + kWidth <= inputs) memcpy(out + k * inputs + i, &sum, sizeof(sum));
                else if (i < inputs) store_first(out + k * inputs + i, sum, inputs - i);
              };
            });
  }

  static INLINE void store_first(float* to, Part values, int64_t count) {
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (1 << count) - 1, values);
#else
    memcpy(to, &values, count * sizeof(float));
#endif
  }
};
KERNEL(DenseGradient)
