// What the kernels share. Grids and blocks have one dimension, and a block has at most MAX_THREADS threads.
// Feature maps are [sample][row][column][channel].
// No kernel uses atomics: every sum has a fixed order, so a run repeats bit for bit.

#define KERNEL extern "C" __global__ void __launch_bounds__(MAX_THREADS)
#define INLINE __device__ __forceinline__

// A bfloat16's bits.
using Half = unsigned short;

// Deals 0 ... count - 1 out to the block's threads.
#define FOR_EACH_THREAD(i, count) for (int i = threadIdx.x; i < (count); i += blockDim.x)

// A batch too large for the device is taken in parts. `skip` is the number of its samples in the earlier ones.
struct Place {
  int in_block;  // Which sample of the block this is.
  int in_batch;  // How many real samples the whole batch has.
  bool present;

  INLINE Place(const int* cursor, int batch, int skip, int n)
      : in_block(cursor[0] * batch + skip + n),
        in_batch(min(batch, cursor[1] - cursor[0] * batch)),
        present(skip + n < in_batch) {}
};

// The columns of `augmentations`.
enum Augment { kDown, kRight, kMirror, kBlankRows, kBlankColumns, kHoleTop, kHoleLeft, kHoleSize, kSeed, kAugments };

enum Function { kRelu, kTanh, kSigmoid, kRelu6, kHardSigmoid, kHardSwish, kSilu, kGelu };

constexpr float kSixth = 1.0f / 6;

INLINE float held(float x, float most) { return x < 0 ? 0 : x > most ? most : x; }
INLINE float normal(float x) { return 0.5f + 0.5f * erff(x * 0.70710678f); }

INLINE float activate(int function, float x) {
  switch (function) {
    case kRelu: return x < 0 ? 0 : x;
    case kTanh: return tanhf(x);
    case kSigmoid: return 1 / (1 + expf(-x));
    case kRelu6: return held(x, 6);
    case kHardSigmoid: return held(x * kSixth + 0.5f, 1);
    case kHardSwish: return x * held(x * kSixth + 0.5f, 1);
    case kSilu: return x / (1 + expf(-x));
    case kGelu: return x * normal(x);
  }
  return x;
}

// The gradient of an activation's input. What was kept is the output y, or where that does not tell the slope, the input x.
INLINE float deactivate(int function, float kept, float dy) {
  const float x = kept, y = kept;
  switch (function) {
    case kRelu: return y > 0 ? dy : 0;
    case kTanh: return dy * (1 - y * y);
    case kSigmoid: return dy * y * (1 - y);
    case kRelu6: return y > 0 && y < 6 ? dy : 0;
    case kHardSigmoid: return y > 0 && y < 1 ? dy * kSixth : 0;
    case kHardSwish: return x >= 3 ? dy : x > -3 ? dy * (x * (2 * kSixth) + 0.5f) : 0;
    case kSilu: return dy / (1 + expf(-x)) * (1 + x / (1 + expf(x)));
    case kGelu: return dy * (normal(x) + x * expf(-0.5f * x * x) * 0.39894228f);
  }
  return dy;
}

// Combines one value from each thread, as a tree. Every thread of the block must call it, and each gets the result.
template <class Combine>
INLINE float reduce_block(float value, float* tree, Combine combine) {
  __syncthreads();  // The last result may still be being read.
  tree[threadIdx.x] = value;
  for (unsigned half = MAX_THREADS / 2; half > 0; half /= 2) {
    if (half >= blockDim.x) continue;
    __syncthreads();
    if (threadIdx.x < half && threadIdx.x + half < blockDim.x)
      tree[threadIdx.x] = combine(tree[threadIdx.x], tree[threadIdx.x + half]);
  }
  __syncthreads();
  return tree[0];
}

struct Add {
  INLINE float operator()(float a, float b) const { return a + b; }
};

struct Larger {
  INLINE float operator()(float a, float b) const { return fmaxf(a, b); }
};
