// What the kernels share. Grids and blocks have one dimension, and a block has at most MAX_THREADS threads.
// No kernel uses atomics: every sum has a fixed order, so a run repeats bit for bit.

#define KERNEL extern "C" __global__ void __launch_bounds__(MAX_THREADS)
#define INLINE __device__ __forceinline__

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

enum Function { kIdentity = -1, kRelu, kTanh, kSigmoid };

INLINE float activate(int function, float x) {
  if (function == kRelu) return x < 0 ? 0 : x;
  if (function == kTanh) return tanhf(x);
  return function == kSigmoid ? 1 / (1 + expf(-x)) : x;
}

// The gradient of an activation's input, from its output y and that output's gradient dy.
INLINE float deactivate(int function, float y, float dy) {
  if (function == kRelu) return y > 0 ? dy : 0;
  if (function == kTanh) return dy * (1 - y * y);
  return function == kSigmoid ? dy * y * (1 - y) : dy;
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
