// Upsampling, and its backward pass. One thread per value of the output. masks.cu builds on the first two structs.
// x, dx: [N][H][W][C]   y, dy: [N][H * factor][W * factor][C]

// Along one axis, an output lies in its `own` input, and takes a `share` of an `other`. At an edge, they are the same.
struct Between {
  int own, other;
  float share;

  INLINE Between(int output, int inputs, int factor, int bilinear) : own(output / factor) {
    const int offset = bilinear ? 2 * (output % factor) + 1 - factor : 0;
    other = min(max(own + (offset > 0) - (offset < 0), 0), inputs - 1);
    share = other == own ? 0 : float(max(offset, -offset)) / (2 * factor);
  }
  INLINE float weight(int input) const { return input == own ? 1 - share : share; }
};

// A pixel of the enlarged maps of x. Every kernel that computes its values gets the same bits.
struct Enlarged {
  Between row, column;
  const float *own, *other;
  int C;

  INLINE Enlarged(const float* x, int n, int r, int s, int C, int H, int W, int factor, int bilinear = 1)
      : row(r, H, factor, bilinear), column(s, W, factor, bilinear),
        own(x + (n * H + row.own) * W * C), other(x + (n * H + row.other) * W * C), C(C) {}
  INLINE float between_rows(int i) const { return fmaf(other[i] - own[i], row.share, own[i]); }
  INLINE float operator[](int c) const {
    const float near = between_rows(column.own * C + c);
    return fmaf(between_rows(column.other * C + c) - near, column.share, near);
  }
};

// The gradient of the input at (h, w), from gradient(row, column) of each output that depends on it.
template <class Gradient>
INLINE float gathered(int h, int w, int H, int W, int factor, int bilinear, Gradient gradient) {
  const int margin = bilinear ? factor / 2 : 0;
  float sum = 0;
  for (int r = max(h * factor - margin, 0); r < min((h + 1) * factor + margin, H * factor); r++) {
    float row = 0;
    for (int s = max(w * factor - margin, 0); s < min((w + 1) * factor + margin, W * factor); s++)
      row += Between(s, W, factor, bilinear).weight(w) * gradient(r, s);
    sum += Between(r, H, factor, bilinear).weight(h) * row;
  }
  return sum;
}

KERNEL upsample_forward(const float* x, float* y, int factor, int bilinear, int C, int H, int W, int, int P, int Q, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, pixel = i / C;
  if (i < size) y[i] = Enlarged(x, pixel / (P * Q), pixel / Q % P, pixel % Q, C, H, W, factor, bilinear)[i % C];
}

KERNEL upsample_backward(const float* dy, float* dx, int factor, int bilinear, int C, int P, int Q, int, int H, int W, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, pixel = i / C;
  if (i >= size) return;
  const float* map = dy + pixel / (H * W) * P * Q * C + i % C;
  dx[i] = gathered(pixel / W % H, pixel % W, H, W, factor, bilinear, [=](int r, int s) { return map[(r * Q + s) * C]; });
}
