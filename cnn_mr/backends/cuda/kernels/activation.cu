// Activations that could not be fused into a neighbour.
// One block per feature map, one thread per neuron.

KERNEL activation_forward(const float* x, float* y, int function, int neurons) {
  FOR_EACH_THREAD(neuron, neurons) {
    int i = blockIdx.x * neurons + neuron;
    y[i] = activate(function, x[i]);
  }
}

KERNEL activation_backward(const float* kept, const float* dy, float* dx, int function, int neurons) {
  FOR_EACH_THREAD(neuron, neurons) {
    int i = blockIdx.x * neurons + neuron;
    dx[i] = deactivate(function, kept[i], dy[i]);
  }
}
