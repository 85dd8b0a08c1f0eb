// The product of a tensor and a gate, which is repeated over the channels or over the neurons if it has only one.
// x, y: [N][C][H][W]   gate: [N][K][P][Q], where K is C or 1, and P x Q is H x W or 1 x 1

// One block per feature map, one thread per neuron.
KERNEL multiply_tensors(const float* x, const float* gate, float* y, int C, int H, int W, int K, int P, int Q, int, int, int) {
  gate += (K == C ? blockIdx.x : blockIdx.x / C) * P * Q;
  FOR_EACH_THREAD(neuron, H * W) y[blockIdx.x * H * W + neuron] = x[blockIdx.x * H * W + neuron] * gate[neuron % (P * Q)];
}

// One block per feature map of the gate. If that is one neuron, the threads share its sum, and otherwise its neurons.
KERNEL gate_gradient(const float* x, const float* dy, float* dgate, int channels, int neurons, int gate_neurons) {
  __shared__ float tree[MAX_THREADS];
  float whole = 0;
  FOR_EACH_THREAD(neuron, neurons) {
    float sum = 0;
    for (int c = 0, i = blockIdx.x * channels * neurons + neuron; c < channels; c++, i += neurons) sum += x[i] * dy[i];
    if (gate_neurons > 1) dgate[blockIdx.x * neurons + neuron] = sum;
    whole += sum;
  }
  if (gate_neurons > 1) return;
  whole = reduce_block(whole, tree, Add());
  if (threadIdx.x == 0) dgate[blockIdx.x] = whole;
}
