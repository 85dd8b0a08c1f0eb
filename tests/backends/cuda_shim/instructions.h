// A model of kernels/instructions.cuh, after the layouts in NVIDIA's PTX manual.

struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
};

inline float __uint_as_float(unsigned bits) {
  float value;
  memcpy(&value, &bits, 4);
  return value;
}

namespace shim {

inline void require(bool condition) {
  if (!condition) abort();
}

inline bool is_aligned(const void* place, size_t bytes) { return reinterpret_cast<size_t>(place) % bytes == 0; }

// Every lane's value. A lane may be one meeting ahead of the others, so there are two tables.
template <class T>
const T* of_all_lanes(const T& value) {
  static T tables[2][32];
  static int meetings[kMaxThreads];
  if (threadIdx.x % 32 == (reverse ? 31 : 0)) meetings[threadIdx.x / 32] ^= 1;
  T* table = tables[meetings[threadIdx.x / 32]];
  table[threadIdx.x % 32] = value;
  wait_at(kForWarp);
  return table;
}

// A copy ends as late as it may, or if reversed at once.
struct Copy {
  void* to;
  const void* from;
  int bytes, group;

  void finish() const { from ? memcpy(to, from, bytes) : memset(to, 0, bytes); }
};

struct Copies {
  static constexpr int kMost = 256;
  Copy ring[kMost];
  int started, finished, groups;
};
static Copies copies[256];

}  // namespace shim

inline void* shared_memory() { return shim::dynamic_shared; }

template <class T>
T read_only(const T* from) {
  shim::require(shim::is_aligned(from, sizeof(T)));
  return *from;
}

inline float exchanged(float value, int bits) { return shim::of_all_lanes(value)[threadIdx.x % 32 ^ bits]; }

template <int Bytes>
void start_copy(void* to, const void* from, bool is_inside) {
  shim::Copies& pending = shim::copies[threadIdx.x];
  shim::require(shim::is_aligned(to, Bytes) && shim::is_aligned(from, Bytes) && pending.started - pending.finished < pending.kMost);
  const shim::Copy copy{to, is_inside ? from : nullptr, Bytes, pending.groups};
  if (shim::reverse) copy.finish();
  else pending.ring[pending.started++ % pending.kMost] = copy;
}

inline void end_group_of_copies() { shim::copies[threadIdx.x].groups++; }

template <int Except>
void wait_for_copies() {
  shim::Copies& pending = shim::copies[threadIdx.x];
  while (pending.finished < pending.started && pending.ring[pending.finished % pending.kMost].group < pending.groups - Except)
    pending.ring[pending.finished++ % pending.kMost].finish();
}

inline unsigned rounded_pair(float first, float second) {
  auto rounded = [](float value) {
    unsigned bits;
    memcpy(&bits, &value, 4);
    return value != value ? 0x7fffu : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return rounded(first) | rounded(second) << 16;
}

template <bool Transposed>
void load_matrices(unsigned (&pairs)[4], const unsigned short* row) {
  shim::require(shim::is_aligned(row, 16));
  const unsigned short* const* rows = shim::of_all_lanes(row);
  const int i = threadIdx.x % 32 / 4, j = threadIdx.x % 4 * 2;
  for (int m = 0; m < 4; m++, rows += 8)
    pairs[m] = Transposed ? rows[j][i] | unsigned(rows[j + 1][i]) << 16 : rows[i][j] | unsigned(rows[i][j + 1]) << 16;
}

// It touches only registers.
UNCHECKED inline void multiply_matrices(float (&sums)[4], const unsigned (&left)[4], unsigned right_first, unsigned right_second) {
  struct Operands {
    float left[4][2], right[2][2];
  } operands;
  const unsigned pairs[] = {left[0], left[1], left[2], left[3], right_first, right_second};
  for (int m = 0; m < 6; m++) {
    float* values = m < 4 ? operands.left[m] : operands.right[m - 4];
    values[0] = __uint_as_float(pairs[m] << 16), values[1] = __uint_as_float(pairs[m] & 0xffff0000);
  }
  const Operands* lanes = shim::of_all_lanes(operands);
  for (int result = 0; result < 4; result++) {
    const Operands *row = lanes + threadIdx.x % 32 / 4 * 4, *column = lanes + (threadIdx.x % 4 * 2 + result % 2) * 4;
    for (int half = 0; half < 2; half++)
      for (int pair = 0; pair < 4; pair++) {
        const float *a = row[pair].left[2 * half + result / 2], *b = column[pair].right[half];
        sums[result] += a[0] * b[0] + a[1] * b[1];
      }
  }
}
