// Losses and their derivatives. One block per step of a sample, one thread per class.
// x, dx: [N][T][K]   labels, losses: [sample of the block][T]

struct Step {
  Place place;
  int K, T, row;

  INLINE Step(const int* cursor, int batch, int skip, int K, int T)
      : place(cursor, batch, skip, blockIdx.x / T), K(K), T(T), row(place.in_block * T + blockIdx.x % T) {}
  INLINE int at(int k) const { return blockIdx.x * K + k; }
  INLINE float divisor(int mean) const { return mean ? place.in_batch * T : T; }

  // A place past the last sample gets no gradient. The answer is the same for the whole block, so it may then return.
  INLINE bool clear_if_absent(float* dx) const {
    if (place.present) return false;
    FOR_EACH_THREAD(k, K) dx[at(k)] = 0;
    return true;
  }
};

KERNEL cross_entropy_loss(const int* cursor, const int* labels, const float* x, float* dx, float* losses, int mean,
                          float smoothing, int batch, int skip, int K, int T) {
  __shared__ float tree[MAX_THREADS];
  const Step step(cursor, batch, skip, K, T);
  if (step.clear_if_absent(dx)) return;

  float largest = x[step.at(0)], sum = 0, loss = 0;
  FOR_EACH_THREAD(k, K) largest = fmaxf(largest, x[step.at(k)]);
  largest = reduce_block(largest, tree, Larger());
  FOR_EACH_THREAD(k, K) sum += expf(x[step.at(k)] - largest);
  float log_sum = logf(reduce_block(sum, tree, Add()));

  FOR_EACH_THREAD(k, K) {
    float target = smoothing / K + (k == labels[step.row] ? 1 - smoothing : 0);
    float log_probability = x[step.at(k)] - largest - log_sum;
    loss -= target * log_probability;
    dx[step.at(k)] = (expf(log_probability) - target) / step.divisor(mean);
  }
  loss = reduce_block(loss, tree, Add());
  if (threadIdx.x == 0) losses[step.row] = loss;
}

KERNEL squared_error_loss(const int* cursor, const int* labels, const float* x, float* dx, float* losses, int mean,
                          int batch, int skip, int K, int T) {
  __shared__ float tree[MAX_THREADS];
  const Step step(cursor, batch, skip, K, T);
  if (step.clear_if_absent(dx)) return;

  float loss = 0;
  FOR_EACH_THREAD(k, K) {
    float difference = x[step.at(k)] - (k == labels[step.row] ? 1 : 0);
    loss += 0.5f * difference * difference;
    dx[step.at(k)] = difference / step.divisor(mean);
  }
  loss = reduce_block(loss, tree, Add());
  if (threadIdx.x == 0) losses[step.row] = loss;
}

KERNEL focal_loss(const int* cursor, const int* labels, const float* x, float* dx, float* losses, int mean,
                  const float* alpha, int sigmoid, float gamma, float steepness, float midpoint, int batch, int skip, int K, int T) {
  __shared__ float tree[MAX_THREADS];
  const Step step(cursor, batch, skip, K, T);
  if (step.clear_if_absent(dx)) return;
  int label = labels[step.row];

  float largest = x[step.at(0)], q = 0;
  FOR_EACH_THREAD(k, K) largest = fmaxf(largest, x[step.at(k)]);
  largest = reduce_block(largest, tree, Larger());
  FOR_EACH_THREAD(k, K) q += k == label ? 0 : expf(x[step.at(k)] - largest);
  q = reduce_block(q, tree, Add());

  // q = 1 - p is summed, not subtracted, and -log p is taken from it while it is small, so both keep their digits.
  float label_logit = x[step.at(label)] - largest, sum = expf(label_logit) + q, p = expf(label_logit) / sum;
  q = q < 1e-30f ? 1e-30f : q / sum;
  float surprise = q < 0.5f ? -log1pf(-q) : logf(sum) - label_logit;
  float focus = sigmoid ? 1 / (1 + expf(steepness * (p - midpoint))) : expf(gamma * logf(q));
  float fall = sigmoid ? steepness * (1 - focus) : gamma / q;  // -d log(focus) / dp
  float slope = alpha[label] * focus * (1 + fall * p * surprise) / step.divisor(mean);
  FOR_EACH_THREAD(k, K) dx[step.at(k)] = slope * (k == label ? -q : expf(x[step.at(k)] - largest) / sum);
  if (threadIdx.x == 0) losses[step.row] = alpha[label] * focus * surprise;
}

// In the next two, T is 1, and each output has a target of its own.   targets: [sample of the block][K]

KERNEL binary_cross_entropy_loss(const int* cursor, const float* targets, const float* x, float* dx, float* losses, int mean,
                                 int batch, int skip, int K, int T) {
  __shared__ float tree[MAX_THREADS];
  const Step step(cursor, batch, skip, K, T);
  if (step.clear_if_absent(dx)) return;

  float loss = 0;
  FOR_EACH_THREAD(k, K) {
    float output = x[step.at(k)], target = targets[step.row * K + k], small = expf(output < 0 ? output : -output);
    bool is_unknown = target < 0;
    if (!is_unknown) loss += fmaxf(output, 0) - target * output + log1pf(small);
    dx[step.at(k)] = is_unknown ? 0 : ((output < 0 ? small : 1) / (1 + small) - target) / step.divisor(mean);
  }
  loss = reduce_block(loss, tree, Add());
  if (threadIdx.x == 0) losses[step.row] = loss;
}

KERNEL huber_loss(const int* cursor, const float* targets, const float* x, float* dx, float* losses, int mean, float delta,
                  int batch, int skip, int K, int T) {
  __shared__ float tree[MAX_THREADS];
  const Step step(cursor, batch, skip, K, T);
  if (step.clear_if_absent(dx)) return;

  float loss = 0;
  FOR_EACH_THREAD(k, K) {
    float difference = x[step.at(k)] - targets[step.row * K + k];
    float slope = difference > delta ? delta : difference < -delta ? -delta : difference;
    loss += slope * (difference - 0.5f * slope);
    dx[step.at(k)] = slope / step.divisor(mean);
  }
  loss = reduce_block(loss, tree, Add());
  if (threadIdx.x == 0) losses[step.row] = loss;
}
