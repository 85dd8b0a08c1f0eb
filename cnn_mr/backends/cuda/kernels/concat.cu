// Concatenation, and its backward pass. One block per feature map of y, one thread per neuron.
// x: [N][C][H][W]   y: [N][K][H][W]

KERNEL copy_channels(const float* x, float* y, int shift, int C, int H, int W, int K, int, int) {
  int n = blockIdx.x / K, c = int(blockIdx.x % K) + shift;
  if (c >= 0 && c < C) FOR_EACH_THREAD(i, H * W) y[blockIdx.x * H * W + i] = x[(n * C + c) * H * W + i];
}
