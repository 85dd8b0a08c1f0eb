// Max and average pooling.
// x: [N][C][H][W]   y: [N][C][P][Q]

enum Pooling { kMax, kAverage };

// The offset from its corner of a window's first largest value.
INLINE int winner(const float* corner, int W, int R, int S) {
  int best = 0;
  for (int r = 0; r < R; r++)
    for (int s = 0; s < S; s++)
      if (corner[r * W + s] > corner[best]) best = r * W + s;
  return best;
}

// One block per output feature map, one thread per neuron.
KERNEL pool_forward(const float* x, float* y, int H, int W, int P, int Q, int R, int S, int stride_y, int stride_x,
                    int pooling) {
  FOR_EACH_THREAD(neuron, P * Q) {
    const float* corner = x + (blockIdx.x * H + neuron / Q * stride_y) * W + neuron % Q * stride_x;
    float value = 0;
    if (pooling == kMax) {
      value = corner[winner(corner, W, R, S)];
    } else {
      for (int i = 0; i < R * S; i++) value += corner[i / S * W + i % S];
      value /= R * S;
    }
    y[blockIdx.x * P * Q + neuron] = value;
  }
}

// One block per input feature map, one thread per neuron, which gathers from the windows that hold it.
// `function` is the activation that made x, if its backward pass is included.
KERNEL pool_backward(const float* x, const float* dy, float* dx, int H, int W, int P, int Q, int R, int S, int stride_y,
                     int stride_x, int pooling, int function) {
  const float* channel = x + blockIdx.x * H * W;
  FOR_EACH_THREAD(neuron, H * W) {
    int row = neuron / W, column = neuron % W;
    float sum = 0;
    for (int p = min(P - 1, row / stride_y); p >= 0 && row - p * stride_y < R; p--)
      for (int q = min(Q - 1, column / stride_x); q >= 0 && column - q * stride_x < S; q--) {
        int corner = p * stride_y * W + q * stride_x;
        float gradient = dy[(blockIdx.x * P + p) * Q + q];
        if (pooling == kAverage) sum += gradient / (R * S);
        else if (corner + winner(channel + corner, W, R, S) == neuron) sum += gradient;
      }
    dx[blockIdx.x * H * W + neuron] = deactivate(function, channel[neuron], sum);
  }
}
