// What is done with a batch's gradient. One thread per weight.

KERNEL accumulate(const float* gradient, double* total, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size) total[i] += gradient[i];
}

KERNEL average(const int* cursor, double* total, float* gradient, int batch, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, left = cursor[1] - cursor[0] * batch;
  if (i >= size) return;
  gradient[i] = total[i] / (left < batch ? left : batch);
  total[i] = 0;
}

// One block per entry of `sums`.
KERNEL sum_squares(const float* gradient, double* sums, int size) {
  __shared__ float tree[MAX_THREADS];
  float sum = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x) sum += gradient[i] * gradient[i];
  sum = reduce_block(sum, tree, Add());
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// Every block adds the sums in the same order, and so gets the same length.
KERNEL clip_gradient(float* gradient, const double* sums, float limit, int count, int size) {
  __shared__ float tree[MAX_THREADS];
  float squares = 0;
  FOR_EACH_THREAD(i, count) squares += sums[i];
  const float factor = limit / sqrtf(reduce_block(squares, tree, Add()));
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size && factor < 1) gradient[i] *= factor;
}

KERNEL sgd_step(const int* cursor, const float* schedule, float* weights, const float* gradient, const float* shares,
                float* velocity, float momentum, float weight_decay, int nesterov, int has_shares, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  velocity[i] = momentum * velocity[i] + gradient[i] + weight_decay * weights[i];
  float step = nesterov ? momentum * velocity[i] + gradient[i] + weight_decay * weights[i] : velocity[i];
  weights[i] -= schedule[cursor[0]] * (has_shares ? shares[i] : 1) * step;
}

// take1 and take2 are 1 - beta1 and 1 - beta2, which float32 would compute with too few digits.
KERNEL adam_step(const int* cursor, const float* schedule, float* weights, const float* gradient, const float* shares,
                 float* mean, float* square, float beta1, float beta2, float epsilon, float weight_decay, float take1,
                 float take2, int has_shares, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  const float* now = schedule + 3 * cursor[0];
  mean[i] = beta1 * mean[i] + take1 * gradient[i];
  square[i] = beta2 * square[i] + take2 * gradient[i] * gradient[i];
  float learning_rate = now[0] * (has_shares ? shares[i] : 1);
  weights[i] -= learning_rate * (mean[i] * now[1] / (sqrtf(square[i] * now[2]) + epsilon) + weight_decay * weights[i]);
}
