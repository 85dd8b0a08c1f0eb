// Concatenation, and its backward pass. One thread per value of y.
// x: [N][H][W][C]   y: [N][H][W][K]

KERNEL copy_channels(const float* x, float* y, int shift, int C, int, int, int K, int, int, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, c = i % K + shift;
  if (i < size && c >= 0 && c < C) y[i] = x[i / K * C + c];
}
