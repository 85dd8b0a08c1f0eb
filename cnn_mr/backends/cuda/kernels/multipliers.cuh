// The two ways in which a warp multiplies its Rows x Columns share of a block's tiles: Multiplier<float> with plain
// arithmetic, and Multiplier<Half> on tensor cores. Both keep float32 sums, and add the terms in a fixed order.

template <class Value, class Left, class Right, int Rows, int Columns>
struct Multiplier;

// A lane's values of a tile, for four terms. Lanes lie side by side in runs that can be loaded at once.
template <class Tile, int Each, int Lanes>
struct ShareOfLane {
  static constexpr int kRun = Tile::kAlongTerms || Each % 4 ? 1 : 4;
  float values[Each][4];

  static INLINE int place(int lane, int i) { return (i / kRun * Lanes + lane) * kRun + i % kRun; }

  INLINE ShareOfLane(const float* tile, int first, int lane, int term) {
    if constexpr (Tile::kAlongTerms) {
      FOR_EACH(i, Each) {
        const Run<4> run = *reinterpret_cast<const Run<4>*>(tile + Tile::at(first + place(lane, i), term));
        FOR_EACH(t, 4) values[i][t] = run.at[t];
      }
    } else {
      FOR_EACH(t, 4) FOR_EACH(i, Each / kRun) {
        const auto run = *reinterpret_cast<const Run<kRun>*>(tile + Tile::at(first + place(lane, i * kRun), term + t));
        FOR_EACH(v, kRun) values[i * kRun + v][t] = run.at[v];
      }
    }
  }
};

// A warp's lanes are 4 down by 8 across.
template <class Left, class Right, int Rows, int Columns>
struct Multiplier<float, Left, Right, Rows, Columns> {
  using Down = ShareOfLane<Left, Rows / 4, 4>;
  using Across = ShareOfLane<Right, Columns / 8, 8>;
  float sums[Rows / 4][Columns / 8] = {};

  static INLINE float widened(float value) { return value; }

  INLINE void add(const float* left, const float* right, int top, int side) {
    FOR_EACH(four, Left::kDepth / 4) {
      const Down down(left, top, threadIdx.x % 32 / 8, 4 * four);
      const Across across(right, side, threadIdx.x % 8, 4 * four);
      FOR_EACH(t, 4) FOR_EACH(i, Rows / 4) FOR_EACH(j, Columns / 8) sums[i][j] += down.values[i][t] * across.values[j][t];
    }
  }

  INLINE void deposit(float* to, int pitch) const {
    FOR_EACH(i, Rows / 4) FOR_EACH(j, Columns / 8)
      to[Down::place(threadIdx.x % 32 / 8, i) * pitch + Across::place(threadIdx.x % 8, j)] = sums[i][j];
  }
};

template <class Left, class Right, int Rows, int Columns>
struct Multiplier<Half, Left, Right, Rows, Columns> {
  float sums[Rows / 16][Columns / 8][4] = {};

  static INLINE float widened(Half value) { return __uint_as_float(unsigned(value) << 16); }

  // 16 rows or columns by 16 terms, as four matrices. They come in the order in which the multiplication wants its
  // registers, which for the right tile is by halves of the terms first.
  template <class Tile, bool TermsFirst>
  static INLINE void load(unsigned (&pairs)[4], const Half* tile, int first, int term) {
    const int matrix = threadIdx.x % 32 / 8, line = threadIdx.x % 8;
    first += (TermsFirst ? matrix / 2 : matrix % 2) * 8, term += (TermsFirst ? matrix % 2 : matrix / 2) * 8;
    load_matrices<!Tile::kAlongTerms>(pairs, tile + (Tile::kAlongTerms ? Tile::at(first + line, term) : Tile::at(first, term + line)));
  }

  INLINE void add(const Half* left, const Half* right, int top, int side) {
    FOR_EACH(sixteen, Left::kDepth / 16) {
      unsigned down[Rows / 16][4], across[Columns / 16][4];
      FOR_EACH(i, Rows / 16) load<Left, false>(down[i], left, top + 16 * i, 16 * sixteen);
      FOR_EACH(j, Columns / 16) load<Right, true>(across[j], right, side + 16 * j, 16 * sixteen);
      FOR_EACH(i, Rows / 16) FOR_EACH(j, Columns / 8)
        multiply_matrices(sums[i][j], down[i], across[j / 2][j % 2 * 2], across[j / 2][j % 2 * 2 + 1]);
    }
  }

  INLINE void deposit(float* to, int pitch) const {
    to += threadIdx.x % 32 / 4 * pitch + threadIdx.x % 4 * 2;
    FOR_EACH(i, Rows / 8) FOR_EACH(j, Columns / 8)
      *reinterpret_cast<Run<2>*>(to + 8 * i * pitch + 8 * j) = {sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
  }
};
