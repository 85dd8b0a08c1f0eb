// Slices and shuffles of channels, and their backward passes. One thread per value of y.
// x: [N][H][W][C]   y: [N][H][W][K]

KERNEL take_channels(const float* x, float* y, int shift, int groups, int C, int, int, int K, int, int, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, k = i % K, c = shift + k % groups * (C / groups) + k / groups;
  if (i < size) y[i] = c >= 0 && c < C ? x[i / K * C + c] : 0.0f;
}
