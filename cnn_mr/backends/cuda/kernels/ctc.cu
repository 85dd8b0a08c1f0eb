// The CTC loss and its derivative, in log space. A text's states are its labels, with blanks around them.
// One block per sample. Threads take the steps for the softmax, and the states as the paths go through the steps.
// x, dx: [N][T][K]   labels: [sample of the block][T]   losses: [sample of the block]   paths: [N][T][2T + 1]
// rows: [N][T + 2 (2T + 1)]

// Stands for log 0, whose differences would be NaN.
constexpr float kNever = -1e30f;

INLINE float log_of_sum(float a, float b, float c) {
  float most = fmaxf(a, fmaxf(b, c));
  return most + logf(expf(a - most) + expf(b - most) + expf(c - most));
}

KERNEL ctc_loss(const int* cursor, const int* labels, const float* x, float* dx, float* losses, int mean, float* paths,
                float* rows, int batch, int skip, int K, int T) {
  const Place place(cursor, batch, skip, blockIdx.x);
  x += blockIdx.x * K * T, dx += blockIdx.x * K * T, paths += blockIdx.x * T * (2 * T + 1);
  if (!place.present) {
    FOR_EACH_THREAD(i, K * T) dx[i] = 0;
    return;
  }
  const int* text = labels + place.in_block * T;
  int length = 0;
  while (length < T && text[length] >= 0) length++;
  const int S = 2 * length + 1;
  const float weight = mean ? 1.0f / place.in_batch : 1.0f;
  float* log_sums = rows + blockIdx.x * (5 * T + 2);
  auto label = [&](int s) { return s % 2 ? text[s / 2] : K - 1; };
  auto emitted = [&](int t, int s) { return x[t * K + label(s)] - log_sums[t]; };
  auto may_skip_to = [&](int s) { return s >= 2 && s < S && label(s) != label(s - 2); };

  FOR_EACH_THREAD(t, T) {
    float most = x[t * K], sum = 0;
    for (int k = 1; k < K; k++) most = fmaxf(most, x[t * K + k]);
    for (int k = 0; k < K; k++) sum += expf(x[t * K + k] - most);
    log_sums[t] = most + logf(sum);
    for (int k = 0; k < K; k++) dx[t * K + k] = weight * expf(x[t * K + k] - most) / sum;
  }
  __syncthreads();

  // The log probability of a path up to and including each step.
  for (int t = 0; t < T; t++) {
    FOR_EACH_THREAD(s, S) {
      int left = (t - 1) * S + s;
      float entering = s < 2 ? 0 : kNever;
      if (t) entering = log_of_sum(paths[left], s ? paths[left - 1] : kNever, may_skip_to(s) ? paths[left - 2] : kNever);
      paths[t * S + s] = entering + emitted(t, s);
    }
    __syncthreads();
  }
  const float total = log_of_sum(paths[T * S - 1], length ? paths[T * S - 2] : kNever, kNever);
  if (threadIdx.x == 0) losses[place.in_block] = -total;
  __syncthreads();

  // With that of the path's rest, it becomes the state's share of the paths.
  for (int t = T - 1; t >= 0; t--) {
    float *now = log_sums + T + t % 2 * S, *later = log_sums + T + (t + 1) % 2 * S;
    FOR_EACH_THREAD(s, S) {
      float rest = s >= S - 2 ? 0 : kNever;
      if (t < T - 1) rest = log_of_sum(later[s], s + 1 < S ? later[s + 1] : kNever, may_skip_to(s + 2) ? later[s + 2] : kNever);
      now[s] = rest + emitted(t, s);
      paths[t * S + s] = expf(paths[t * S + s] + rest - total);
    }
    __syncthreads();
  }
  FOR_EACH_THREAD(t, T)
    for (int s = 0; s < S; s++) dx[t * K + label(s)] -= weight * paths[t * S + s];
}
