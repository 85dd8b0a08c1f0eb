// Grouped convolution that is not depthwise. Its products are too thin to tile.
// x: [N][H][W][C]   w: [K][C / groups][R][S]   y: [N][P][Q][K]

#define GROUPED_SIZES \
  int R, int S, int stride_y, int stride_x, int top, int left, int dilation_y, int dilation_x, int groups

// One thread per output neuron.
KERNEL grouped_conv_forward(const float* x, const float* w, const float* b, float* y, GROUPED_SIZES, int C, int H, int W,
                            int K, int P, int Q, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, k = i % K, pixel = i / K, seen = C / groups;
  if (i >= size) return;
  x += pixel / (P * Q) * H * W * C + k / (K / groups) * seen, w += k * seen * R * S;
  float sum = 0;
  for (int tap = 0; tap < R * S; tap++) {
    int row = pixel / Q % P * stride_y - top + tap / S * dilation_y, column = pixel % Q * stride_x - left + tap % S * dilation_x;
    if (row >= 0 && row < H && column >= 0 && column < W)
      for (int c = 0; c < seen; c++) sum += w[c * R * S + tap] * x[(row * W + column) * C + c];
  }
  y[i] = sum + b[k];
}

// One thread per input neuron, which gathers from the outputs that see it.
KERNEL grouped_conv_backward(const float* dy, const float* w, float* dx, GROUPED_SIZES, int K, int P, int Q, int C, int H,
                             int W, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, c = i % C, pixel = i / C;
  if (i >= size) return;
  const int seen = C / groups, filters = K / groups, first = c / seen * filters;
  dy += pixel / (H * W) * P * Q * K + first, w += (first * seen + c % seen) * R * S;
  float sum = 0;
  for (int tap = 0; tap < R * S; tap++) {
    int row = pixel / W % H + top - tap / S * dilation_y, column = pixel % W + left - tap % S * dilation_x;
    if (row < 0 || column < 0 || row % stride_y || column % stride_x) continue;
    row /= stride_y, column /= stride_x;
    if (row < P && column < Q)
      for (int k = 0; k < filters; k++) sum += w[k * seen * R * S + tap] * dy[(row * Q + column) * K + k];
  }
  dx[i] = sum;
}

// One block per weight, where a filter's bias is one more, whose input is 1. Its threads share the batch's output pixels.
KERNEL grouped_conv_gradient(const float* x, const float* dy, float* dw, float* db, GROUPED_SIZES, int add, int N, int C,
                             int H, int W, int K, int P, int Q) {
  __shared__ float tree[MAX_THREADS];
  const int seen = C / groups, taps = seen * R * S, k = blockIdx.x / (taps + 1), tap = blockIdx.x % (taps + 1);
  const int c = k / (K / groups) * seen + tap / (R * S);
  float sum = 0;
  FOR_EACH_THREAD(i, N * P * Q) {
    int n = i / (P * Q), row = i / Q % P * stride_y - top + tap / S % R * dilation_y;
    int column = i % Q * stride_x - left + tap % S * dilation_x;
    if (tap == taps) sum += dy[i * K + k];
    else if (row >= 0 && row < H && column >= 0 && column < W) sum += dy[i * K + k] * x[((n * H + row) * W + column) * C + c];
  }
  sum = reduce_block(sum, tree, Add());
  float* out = tap == taps ? db + k : dw + k * taps + tap;
  if (threadIdx.x == 0) *out = add ? *out + sum : sum;
}
