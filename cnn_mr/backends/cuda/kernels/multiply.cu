// The gradient of a gate that has one channel. One block for each of its values, whose threads share `count` neurons.
// x, dy: [gate's value][count]

KERNEL gate_gradient(const float* x, const float* dy, float* dgate, int count) {
  __shared__ float tree[MAX_THREADS];
  float sum = 0;
  FOR_EACH_THREAD(i, count) sum += x[blockIdx.x * count + i] * dy[blockIdx.x * count + i];
  sum = reduce_block(sum, tree, Add());
  if (threadIdx.x == 0) dgate[blockIdx.x] = sum;
}
