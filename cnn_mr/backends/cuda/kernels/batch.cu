// Gathers, augments and normalises a batch of samples, and moves their scores out again. Outside the device, a
// sample's values are in the order [channel][pixel].

// One thread per pixel.
// pixels: [image][C][H][W]   order, augmentations: [sample of the block]   y: [N][H][W][C]
KERNEL load_batch(const int* cursor, const unsigned char* pixels, const int* order, const int* augmentations,
                  const float* scale, const float* offset, float* y, int batch, int skip, int C, int H, int W, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  const Place place(cursor, batch, skip, i / (H * W));
  bool blank = !place.present;
  if (place.present) {
    const int* how = augmentations + place.in_block * kAugments;
    int row = i / W % H, column = i % W;
    blank = unsigned(row - how[kBlankRows]) >= unsigned(H) || unsigned(column - how[kBlankColumns]) >= unsigned(W) ||
            (unsigned(row - how[kHoleTop]) < unsigned(how[kHoleSize]) &&
             unsigned(column - how[kHoleLeft]) < unsigned(how[kHoleSize]));
    row = min(max(row - how[kDown], 0), H - 1), column = min(max(column - how[kRight], 0), W - 1);
    pixels += (order[place.in_block] * C * H + row) * W + (how[kMirror] ? W - 1 - column : column);
  }
  for (int c = 0; c < C; c++) y[i * C + c] = blank ? 0 : pixels[c * H * W] * scale[c] + offset[c];
}

// One thread per feature.
// bytes: [row][C][area], as float32   y: [N][area][C]
KERNEL load_features(const int* cursor, const unsigned char* bytes, const int* order, float* y, int batch, int skip,
                     int C, int area, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  const Place place(cursor, batch, skip, i / (C * area));
  y[i] = place.present ? reinterpret_cast<const float*>(bytes)[(order[place.in_block] * C + i % C) * area + i / C % area] : 0;
}

// One thread per output.
// x: [N][area][C]   scores: [sample of the block][C][area]
KERNEL store_scores(const int* cursor, const float* x, float* scores, int batch, int skip, int C, int area, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  const Place place(cursor, batch, skip, i / (C * area));
  if (place.present) scores[(place.in_block * C + i % C) * area + i / C % area] = x[i];
}

KERNEL next_batch(int* cursor) { cursor[0]++; }
