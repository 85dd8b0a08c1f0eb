// Layer normalisation over the channels.
// x, y: [N][C][pixels]   saved: [N][2][pixels]   w, b: [C]

// One thread per pixel of the batch, so that a warp's loads from each channel coalesce.
KERNEL layer_norm_forward(const float* x, const float* w, const float* b, float* y, float* saved, float epsilon, int C,
                          int pixels, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  const int first = i / pixels * C * pixels + i % pixels;
  float mean = 0, squares = 0;
  for (int c = 0; c < C; c++) mean += x[first + c * pixels];
  mean /= C;
  for (int c = 0; c < C; c++) squares += (x[first + c * pixels] - mean) * (x[first + c * pixels] - mean);
  const float inverse = 1 / sqrtf(squares / C + epsilon);
  for (int c = 0; c < C; c++) y[first + c * pixels] = (x[first + c * pixels] - mean) * inverse * w[c] + b[c];
  saved += i / pixels * 2 * pixels + i % pixels;
  saved[0] = mean, saved[pixels] = inverse;
}

KERNEL layer_norm_backward(const float* x, const float* dy, const float* w, const float* saved, float* dx, int C, int pixels,
                           int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  saved += i / pixels * 2 * pixels + i % pixels;
  const int first = i / pixels * C * pixels + i % pixels;
  const float mean = saved[0], inverse = saved[pixels];
  float plain = 0, weighted = 0;
  for (int c = 0, at = first; c < C; c++, at += pixels) plain += dy[at] * w[c], weighted += dy[at] * w[c] * (x[at] - mean) * inverse;
  for (int c = 0, at = first; c < C; c++, at += pixels)
    dx[at] = (dy[at] * w[c] - (plain + (x[at] - mean) * inverse * weighted) / C) * inverse;
}

// One block per channel. Its threads share the batch's pixels.
KERNEL layer_norm_gradient(const float* x, const float* dy, const float* saved, float* dw, float* db, int add, int N,
                           int pixels) {
  __shared__ float tree[MAX_THREADS];
  const int c = blockIdx.x, C = gridDim.x;
  float weighted = 0, plain = 0;
  FOR_EACH_THREAD(i, N * pixels) {
    const int at = (i / pixels * C + c) * pixels + i % pixels, own = i / pixels * 2 * pixels + i % pixels;
    weighted += dy[at] * (x[at] - saved[own]) * saved[own + pixels], plain += dy[at];
  }
  weighted = reduce_block(weighted, tree, Add());
  plain = reduce_block(plain, tree, Add());
  if (threadIdx.x == 0) dw[c] = weighted + (add ? dw[c] : 0), db[c] = plain + (add ? db[c] : 0);
}
