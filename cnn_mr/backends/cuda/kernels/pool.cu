// Max and average pooling.
// x: [N][C][H][W]   y: [N][C][P][Q]

enum Pooling { kMax, kAverage, kAverageInside };

// Along one axis, the part of window i that lies inside the input, and how many places a mean counts.
struct Extent {
  int first, last, counted;

  INLINE Extent(int i, int size, int stride, int padding, int side, int pooling)
      : first(max(i * stride - padding, 0)),
        last(min(i * stride - padding + size, side)),
        counted(pooling == kAverage ? min(size, side + 2 * padding - i * stride) : last - first) {}
};

// The place of a window's first largest value.
INLINE int winner(const float* channel, int W, const Extent& rows, const Extent& columns) {
  int best = rows.first * W + columns.first;
  // Unrolled, these loops would spill the backward kernel's registers.
#pragma unroll 1
  for (int r = rows.first; r < rows.last; r++)
#pragma unroll 1
    for (int s = columns.first; s < columns.last; s++)
      if (channel[r * W + s] > channel[best]) best = r * W + s;
  return best;
}

// One block per output feature map, one thread per neuron.
KERNEL pool_forward(const float* x, float* y, int H, int W, int P, int Q, int R, int S, int stride_y, int stride_x, int top,
                    int left, int pooling) {
  const float* channel = x + blockIdx.x * H * W;
  FOR_EACH_THREAD(neuron, P * Q) {
    const Extent rows(neuron / Q, R, stride_y, top, H, pooling), columns(neuron % Q, S, stride_x, left, W, pooling);
    float value = 0;
    if (pooling == kMax) {
      value = channel[winner(channel, W, rows, columns)];
    } else {
      for (int r = rows.first; r < rows.last; r++)
        for (int s = columns.first; s < columns.last; s++) value += channel[r * W + s];
      value /= rows.counted * columns.counted;
    }
    y[blockIdx.x * P * Q + neuron] = value;
  }
}

// One block per input feature map, one thread per neuron, which gathers from the windows that hold it.
// `function` is the activation that made x, if its backward pass is included.
KERNEL pool_backward(const float* x, const float* dy, float* dx, int H, int W, int P, int Q, int R, int S, int stride_y,
                     int stride_x, int top, int left, int pooling, int function) {
  const float* channel = x + blockIdx.x * H * W;
  FOR_EACH_THREAD(neuron, H * W) {
    int row = neuron / W + top, column = neuron % W + left;
    float sum = 0;
    for (int p = min(P - 1, row / stride_y); p >= 0 && row - p * stride_y < R; p--)
      for (int q = min(Q - 1, column / stride_x); q >= 0 && column - q * stride_x < S; q--) {
        const Extent rows(p, R, stride_y, top, H, pooling), columns(q, S, stride_x, left, W, pooling);
        float gradient = dy[(blockIdx.x * P + p) * Q + q];
        if (pooling != kMax) sum += gradient / (rows.counted * columns.counted);
        else if (winner(channel, W, rows, columns) == neuron) sum += gradient;
      }
    dx[blockIdx.x * H * W + neuron] = deactivate(function, channel[neuron], sum);
  }
}
