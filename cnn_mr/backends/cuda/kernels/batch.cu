// Gathers, augments and normalises a batch of samples, and moves their scores out again.

// One block per sample and channel, one thread per pixel.
// pixels: [image][C][H][W]   order, augmentations: [sample of the block]   y: [N][C][H][W]
KERNEL load_batch(const int* cursor, const unsigned char* pixels, const int* order, const int* augmentations,
                  const float* scale, const float* offset, float* y, int batch, int skip, int C, int H, int W) {
  int c = blockIdx.x % C;
  Place place(cursor, batch, skip, blockIdx.x / C);
  FOR_EACH_THREAD(i, H * W) {
    float value = 0;
    if (place.present) {
      const int* how = augmentations + place.in_block * kAugments;
      int row = i / W, column = i % W;
      bool blank = unsigned(row - how[kBlankRows]) >= unsigned(H) || unsigned(column - how[kBlankColumns]) >= unsigned(W) ||
                   (unsigned(row - how[kHoleTop]) < unsigned(how[kHoleSize]) &&
                    unsigned(column - how[kHoleLeft]) < unsigned(how[kHoleSize]));
      row = min(max(row - how[kDown], 0), H - 1), column = min(max(column - how[kRight], 0), W - 1);
      if (how[kMirror]) column = W - 1 - column;
      if (!blank) value = pixels[((order[place.in_block] * C + c) * H + row) * W + column] * scale[c] + offset[c];
    }
    y[blockIdx.x * H * W + i] = value;
  }
}

// One block per sample, one thread per feature.
// bytes: [row][K], as float32   y: [N][K]
KERNEL load_features(const int* cursor, const unsigned char* bytes, const int* order, float* y, int batch, int skip,
                     int K) {
  Place place(cursor, batch, skip, blockIdx.x);
  const float* features = reinterpret_cast<const float*>(bytes);
  FOR_EACH_THREAD(k, K) y[blockIdx.x * K + k] = place.present ? features[order[place.in_block] * K + k] : 0;
}

// One block per sample, one thread per output.
// x: [N][K]   scores: [sample of the block][K]
KERNEL store_scores(const int* cursor, const float* x, float* scores, int batch, int skip, int K) {
  Place place(cursor, batch, skip, blockIdx.x);
  if (place.present) FOR_EACH_THREAD(k, K) scores[place.in_block * K + k] = x[blockIdx.x * K + k];
}

KERNEL next_batch(int* cursor) { cursor[0]++; }
