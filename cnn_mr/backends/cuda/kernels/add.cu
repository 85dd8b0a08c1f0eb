// The sum of two tensors. One block per feature map, one thread per neuron.

// Includes the activation that follows, or if `backward` the backward pass of the one that `kept` belongs to.
KERNEL add_tensors(const float* a, const float* b, float* y, int function, const float* kept, int backward,
                   int neurons) {
  FOR_EACH_THREAD(neuron, neurons) {
    int i = blockIdx.x * neurons + neuron;
    y[i] = backward ? deactivate(function, kept[i], a[i] + b[i]) : activate(function, a[i] + b[i]);
  }
}
