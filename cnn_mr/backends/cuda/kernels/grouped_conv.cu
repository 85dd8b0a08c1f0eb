// Grouped and depthwise convolution, whose products are too thin to tile.
// x: [N][C][H][W]   w: [K][C / groups][R][S]   y: [N][K][P][Q]

#define GROUPED_SIZES \
  int R, int S, int stride_y, int stride_x, int top, int left, int dilation_y, int dilation_x, int groups

// One block per output feature map, one thread per neuron.
KERNEL grouped_conv_forward(const float* x, const float* w, const float* b, float* y, GROUPED_SIZES, int C, int H, int W,
                            int K, int P, int Q) {
  const int k = blockIdx.x % K, seen = C / groups;
  x += (blockIdx.x / K * C + k / (K / groups) * seen) * H * W, w += k * seen * R * S;
  FOR_EACH_THREAD(neuron, P * Q) {
    float sum = 0;
    for (int c = 0; c < seen; c++)
      for (int r = 0; r < R; r++)
        for (int s = 0; s < S; s++) {
          int row = neuron / Q * stride_y - top + r * dilation_y, column = neuron % Q * stride_x - left + s * dilation_x;
          if (row >= 0 && row < H && column >= 0 && column < W) sum += w[(c * R + r) * S + s] * x[(c * H + row) * W + column];
        }
    y[blockIdx.x * P * Q + neuron] = sum + b[k];
  }
}

// One block per input feature map, one thread per neuron, which gathers from the outputs that see it.
KERNEL grouped_conv_backward(const float* dy, const float* w, float* dx, GROUPED_SIZES, int K, int P, int Q, int C, int H,
                             int W) {
  const int c = blockIdx.x % C, seen = C / groups, filters = K / groups, first = c / seen * filters;
  dy += (blockIdx.x / C * K + first) * P * Q, w += (first * seen + c % seen) * R * S;
  FOR_EACH_THREAD(neuron, H * W) {
    float sum = 0;
    for (int r = 0; r < R; r++)
      for (int s = 0; s < S; s++) {
        int row = neuron / W + top - r * dilation_y, column = neuron % W + left - s * dilation_x;
        if (row < 0 || column < 0 || row % stride_y || column % stride_x) continue;
        row /= stride_y, column /= stride_x;
        if (row < P && column < Q)
          for (int k = 0; k < filters; k++) sum += w[(k * seen * R + r) * S + s] * dy[(k * P + row) * Q + column];
      }
    dx[blockIdx.x * H * W + neuron] = sum;
  }
}

// One block per weight, where a filter's bias is one more, whose input is 1. Its threads share the batch's output neurons.
KERNEL grouped_conv_gradient(const float* x, const float* dy, float* dw, float* db, GROUPED_SIZES, int add, int N, int C,
                             int H, int W, int K, int P, int Q) {
  __shared__ float tree[MAX_THREADS];
  const int seen = C / groups, taps = seen * R * S, k = blockIdx.x / (taps + 1), tap = blockIdx.x % (taps + 1);
  const int c = k / (K / groups) * seen + tap / (R * S);
  float sum = 0;
  FOR_EACH_THREAD(i, N * P * Q) {
    int n = i / (P * Q), row = i / Q % P * stride_y - top + tap / S % R * dilation_y;
    int column = i % Q * stride_x - left + tap % S * dilation_x;
    float gradient = dy[(n * K + k) * P * Q + i % (P * Q)];
    if (tap == taps) sum += gradient;
    else if (row >= 0 && row < H && column >= 0 && column < W) sum += gradient * x[((n * C + c) * H + row) * W + column];
  }
  sum = reduce_block(sum, tree, Add());
  float* out = tap == taps ? db + k : dw + k * taps + tap;
  if (threadIdx.x == 0) *out = add ? *out + sum : sum;
}
