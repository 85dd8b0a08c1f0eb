// Dropout and stochastic depth. The mask is a hash, so the backward pass makes it again instead of reading it.

// MurmurHash3's finaliser.
INLINE unsigned mixed(unsigned bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return bits ^ bits >> 16;
}

// One block per feature map, one thread per neuron.
// x, y: [N][size]
KERNEL dropout_mask(const int* cursor, const int* augmentations, const float* x, float* y, int layer, int threshold,
                    float scale, int whole, int batch, int skip, int size, int neurons) {
  Place place(cursor, batch, skip, blockIdx.x * neurons / size);
  unsigned key = place.present ? mixed(mixed(augmentations[place.in_block * kAugments + kSeed]) + layer) : 0;
  FOR_EACH_THREAD(neuron, neurons) {
    int i = blockIdx.x * neurons + neuron;
    bool kept = place.present && int(mixed(key + unsigned(whole ? 0 : i % size) * 0x9e3779b9u) >> 8) >= threshold;
    y[i] = kept ? x[i] * scale : 0;
  }
}
