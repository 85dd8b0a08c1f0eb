// The loss of a mask, in five kernels, and each pixel's class. Scores are enlarged wherever they are read.
// x, dx: [N][H][W][K]   labels, classes: [sample of the block][H * factor][W * factor]
// pixels: [N][H * factor][W * factor][kPixelFields]   sums: [N][K][strips][kSumFields]   slopes: [N][K][2]

// The largest score, the logarithm of the softmax's divisor, and the mean of the Dice term's slopes under p.
enum PixelField { kLargest, kLogSum, kMeanSlope, kPixelFields };
// Over a class's labelled pixels, of -log p, of p and of 1, and over all labelled pixels, of p.
enum SumField { kSurprise, kOverlap, kLabelled, kPredicted, kSumFields };

// The masks' arguments, which all these kernels end with.
#define MASKS const int* cursor, const float* x, int batch, int skip, int K, int H, int W, int factor

// One of the enlarged pixels of a part of the batch, counted through its samples.
struct MaskPixel {
  int area, n, within;
  Place place;
  Enlarged scores;

  INLINE MaskPixel(int i, MASKS)
      : area(H * W * factor * factor), n(i / area), within(i % area), place(cursor, batch, skip, n),
        scores(x, n, within / (W * factor), within % (W * factor), K, H, W, factor) {}
  INLINE int in_block() const { return place.in_block * area + within; }
  INLINE float log_p(const float* pixels, int k) const {
    const float* own = pixels + (n * area + within) * kPixelFields;
    return scores[k] - own[kLargest] - own[kLogSum];
  }
};
#define MASK_PIXEL(i) MaskPixel(i, cursor, x, batch, skip, K, H, W, factor)

// One thread per enlarged pixel.
KERNEL store_classes(unsigned char* classes, MASKS, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  const MaskPixel pixel = MASK_PIXEL(i);
  if (!pixel.place.present) return;
  int best = 0;
  float largest = pixel.scores[0];
  for (int k = 1; k < K; k++)
    if (const float score = pixel.scores[k]; score > largest) largest = score, best = k;
  classes[pixel.in_block()] = best;
}

// One thread per enlarged pixel.
KERNEL mask_softmax(float* pixels, MASKS, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  const MaskPixel pixel = MASK_PIXEL(i);
  float largest = pixel.scores[0], sum = 0;
  for (int k = 1; k < K; k++) largest = fmaxf(largest, pixel.scores[k]);
  for (int k = 0; k < K; k++) sum += expf(pixel.scores[k] - largest);
  float* own = pixels + i * kPixelFields;
  own[kLargest] = largest, own[kLogSum] = logf(sum), own[kMeanSlope] = 0;
}

// One block per sample, class and strip of pixels.
KERNEL mask_sums(const unsigned char* labels, const float* pixels, float* sums, int strips, float dice, MASKS) {
  __shared__ float tree[MAX_THREADS];
  const int n = blockIdx.x / strips / K, k = blockIdx.x / strips % K, area = H * W * factor * factor;
  if (!Place(cursor, batch, skip, n).present) return;
  const int each = (area + strips - 1) / strips, first = blockIdx.x % strips * each;
  float own[kSumFields] = {};
  FOR_EACH_THREAD(i, min(each, area - first)) {
    const MaskPixel pixel = MASK_PIXEL(n * area + first + i);
    const int label = labels[pixel.in_block()];
    if (dice ? label >= K : label != k) continue;
    const float log_p = pixel.log_p(pixels, k), p = expf(log_p);
    own[kPredicted] += p;
    if (label == k) own[kSurprise] -= log_p, own[kOverlap] += p, own[kLabelled] += 1;
  }
  for (int field = 0; field < kSumFields; field++) {
    const float sum = reduce_block(own[field], tree, Add());
    if (threadIdx.x == 0) sums[blockIdx.x * kSumFields + field] = sum;
  }
}

// One block per sample, one thread per class. `slopes` are the Dice term's with respect to p, where t is 0 and 1.
KERNEL mask_losses(const float* sums, const float* alpha, float* losses, float* slopes, int strips, float dice, MASKS) {
  __shared__ float tree[MAX_THREADS];
  const Place place(cursor, batch, skip, blockIdx.x);
  if (!place.present) return;
  const int k = threadIdx.x, row = blockIdx.x * K + k;
  float own[kSumFields] = {};
  for (int i = 0; k < K && i < strips; i++)
    for (int field = 0; field < kSumFields; field++) own[field] += sums[(row * strips + i) * kSumFields + field];
  const float labelled = reduce_block(own[kLabelled], tree, Add()), present = reduce_block(own[kLabelled] > 0, tree, Add());
  const float weight = own[kLabelled] > 0 ? dice * labelled / present : 0;
  const float both = own[kPredicted] + own[kLabelled] + 1, ratio = (2 * own[kOverlap] + 1) / both;
  if (k < K) slopes[2 * row] = weight * ratio / both, slopes[2 * row + 1] = weight * (ratio - 2) / both;
  const float loss = reduce_block(k < K ? alpha[k] * own[kSurprise] + weight * (1 - ratio) : 0, tree, Add());
  if (k == 0) losses[place.in_block] = loss / (H * W * factor * factor);
}

// One thread per enlarged pixel. Only the Dice term needs it.
KERNEL mask_mean_slopes(const unsigned char* labels, const float* slopes, float* pixels, MASKS, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  const MaskPixel pixel = MASK_PIXEL(i);
  if (!pixel.place.present) return;
  float sum = 0;
  for (int k = 0, label = labels[pixel.in_block()]; k < K; k++) sum += expf(pixel.log_p(pixels, k)) * slopes[2 * (pixel.n * K + k) + (label == k)];
  pixels[i * kPixelFields + kMeanSlope] = sum;
}

// One thread per value of dx.
KERNEL mask_gradient(const unsigned char* labels, const float* pixels, const float* alpha, const float* slopes, float* dx, int mean,
                     MASKS, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, k = i % K, n = i / (K * H * W), area = H * W * factor * factor;
  if (i >= size) return;
  const Place place(cursor, batch, skip, n);
  auto gradient = [=](int r, int s) {
    const int number = n * area + r * W * factor + s;
    const MaskPixel pixel = MASK_PIXEL(number);
    const int label = labels[pixel.in_block()];
    if (label >= K) return 0.0f;
    const float p = expf(pixel.log_p(pixels, k)), slope = slopes[2 * (n * K + k) + (label == k)];
    return alpha[label] * (p - (label == k)) + p * (slope - pixels[number * kPixelFields + kMeanSlope]);
  };
  dx[i] = place.present ? gathered(i / K / W % H, i / K % W, H, W, factor, 1, gradient) / area / (mean ? place.in_batch : 1) : 0;
}
