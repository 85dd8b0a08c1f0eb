// Batch normalisation. One block per sample and feature map, one thread per neuron. A first kernel sums each
// feature map. In the second, every block adds the samples' sums in the same order, and so gets the same statistics.
// x, y: [N][C][neurons]   w, b: [C]   sums: [N][C][2]   saved, statistics: [C][2]   moments: [C][3]

// How many real samples this part of the batch has. It may be none.
INLINE int samples_in_part(const Place& place, int skip, int C) {
  return max(0, min(int(gridDim.x) / C, place.in_batch - skip));
}

// One feature map's mean, and its variance about that mean.
KERNEL batch_norm_sums(const float* x, float* sums, int neurons) {
  __shared__ float tree[MAX_THREADS];
  const float* channel = x + blockIdx.x * neurons;
  float mean = 0, squares = 0;
  FOR_EACH_THREAD(i, neurons) mean += channel[i];
  mean = reduce_block(mean, tree, Add()) / neurons;
  FOR_EACH_THREAD(i, neurons) squares += (channel[i] - mean) * (channel[i] - mean);
  squares = reduce_block(squares, tree, Add());
  if (threadIdx.x == 0) sums[2 * blockIdx.x] = mean, sums[2 * blockIdx.x + 1] = squares / neurons;
}

KERNEL batch_norm_forward(const int* cursor, const float* x, const float* w, const float* b, float* y, float* saved,
                          double* moments, float keep, float epsilon, const float* sums, int function, int batch,
                          int skip, int C, int neurons) {
  __shared__ float tree[MAX_THREADS];
  Place place(cursor, batch, skip, blockIdx.x / C);
  int c = blockIdx.x % C, count = samples_in_part(place, skip, C);
  float mean = 0, variance = 0;
  FOR_EACH_THREAD(n, count) mean += sums[2 * (n * C + c)];
  mean = reduce_block(mean, tree, Add()) / max(count, 1);
  FOR_EACH_THREAD(n, count) {
    const float* own = sums + 2 * (n * C + c);
    variance += own[1] + (own[0] - mean) * (own[0] - mean);
  }
  variance = reduce_block(variance, tree, Add()) / max(count, 1);
  float inverse = 1 / sqrtf(variance + epsilon);

  FOR_EACH_THREAD(neuron, neurons) {
    int i = blockIdx.x * neurons + neuron;
    y[i] = place.present ? activate(function, (x[i] - mean) * (w[c] * inverse) + b[c]) : 0;
  }
  if (blockIdx.x == c && threadIdx.x == 0 && count) {
    saved[2 * c] = mean, saved[2 * c + 1] = inverse;
    double* own = moments + 3 * c;
    own[0] = keep * own[0] + count;
    own[1] = keep * own[1] + count * double(mean);
    own[2] = keep * own[2] + count * (variance + double(mean) * mean);
  }
}

// One feature map's sums of dy times the normalised input, and of dy. If `fixed`, `saved` holds means and variances,
// and fixed_norm_backward divides by the deviation.
KERNEL batch_norm_gradient_sums(const float* x, const float* dy, const float* saved, float* sums, int fixed, int C,
                                int neurons) {
  __shared__ float tree[MAX_THREADS];
  const float* own = saved + 2 * (blockIdx.x % C);
  float weighted = 0, plain = 0;
  FOR_EACH_THREAD(neuron, neurons) {
    int i = blockIdx.x * neurons + neuron;
    weighted += dy[i] * (x[i] - own[0]), plain += dy[i];
  }
  weighted = reduce_block(weighted, tree, Add());
  plain = reduce_block(plain, tree, Add());
  if (threadIdx.x == 0) sums[2 * blockIdx.x] = fixed ? weighted : weighted * own[1], sums[2 * blockIdx.x + 1] = plain;
}

KERNEL batch_norm_backward(const int* cursor, const float* x, const float* dy, const float* w, const float* saved,
                           float* dw, float* db, float* dx, const float* sums, int batch, int skip, int C, int neurons) {
  __shared__ float tree[MAX_THREADS];
  Place place(cursor, batch, skip, blockIdx.x / C);
  int c = blockIdx.x % C, count = samples_in_part(place, skip, C);
  float weighted = 0, plain = 0, mean = saved[2 * c], inverse = saved[2 * c + 1];
  FOR_EACH_THREAD(n, count) weighted += sums[2 * (n * C + c)], plain += sums[2 * (n * C + c) + 1];
  weighted = reduce_block(weighted, tree, Add());
  plain = reduce_block(plain, tree, Add());

  FOR_EACH_THREAD(neuron, neurons) {
    int i = blockIdx.x * neurons + neuron;
    float shared = (plain + (x[i] - mean) * inverse * weighted) / (max(count, 1) * neurons);
    dx[i] = place.present ? (dy[i] - shared) * (w[c] * inverse) : 0;
  }
  if (blockIdx.x == c && threadIdx.x == 0) dw[c] = weighted + (skip ? dw[c] : 0), db[c] = plain + (skip ? db[c] : 0);
}

KERNEL fixed_norm_forward(const float* x, const float* w, const float* b, const float* statistics, float* y, float epsilon,
                          int function, int C, int neurons) {
  int c = blockIdx.x % C;
  float scale = w[c] / sqrtf(statistics[2 * c + 1] + epsilon);
  FOR_EACH_THREAD(neuron, neurons) {
    int i = blockIdx.x * neurons + neuron;
    y[i] = activate(function, (x[i] - statistics[2 * c]) * scale + b[c]);
  }
}

KERNEL fixed_norm_backward(const float* x, const float* dy, const float* w, const float* statistics, float* dw, float* db,
                           float* dx, float epsilon, const float* sums, int batch, int skip, int C, int neurons) {
  __shared__ float tree[MAX_THREADS];
  int c = blockIdx.x % C;
  float weighted = 0, plain = 0, inverse = 1 / sqrtf(statistics[2 * c + 1] + epsilon);
  FOR_EACH_THREAD(neuron, neurons) dx[blockIdx.x * neurons + neuron] = dy[blockIdx.x * neurons + neuron] * (w[c] * inverse);
  if (blockIdx.x != c) return;
  FOR_EACH_THREAD(n, int(gridDim.x) / C) weighted += sums[2 * (n * C + c)], plain += sums[2 * (n * C + c) + 1];
  weighted = reduce_block(weighted, tree, Add()) * inverse;
  plain = reduce_block(plain, tree, Add());
  if (threadIdx.x == 0) dw[c] = weighted + (skip ? dw[c] : 0), db[c] = plain + (skip ? db[c] : 0);
}
