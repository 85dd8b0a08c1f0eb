// One tiled matrix product, which convolutions and dense layers all are, forwards and backwards.
//
// A Problem has its sizes as constants, and says how to read and write its matrices without ever building them:
//   kRows, kColumns, terms()   result[row][column] = sum over terms of left(row, term) * right(column, term)
//   Left, Right                the arrays in which those two functions give a place, or -1 for a zero
//   k...AlongTerms, k...Width  which way each lies in memory, and how many values can be copied at once
//   kPhases, kTerms            it is that many products, made by its constructor, of up to that many terms
//   store(row, column, sums)   takes the results for kRun columns
//   kSumsLeft                  one more column gets the plain sums of the left matrix's rows

// A block takes Rows x Columns results, Depth terms at a time, and its warps lie Down x Across over them.
// Shared memory holds the tiles of several Stages: while one is multiplied, the next ones are on their way.
template <int Rows, int Columns, int Depth, int Down, int Across, int Stages>
struct Tiling {
  static constexpr int kRows = Rows, kColumns = Columns, kDepth = Depth, kAcross = Across, kStages = Stages;
  static constexpr int kThreads = 32 * Down * Across, kWarpRows = Rows / Down, kWarpColumns = Columns / Across;
};

// Size rows or columns by Depth terms, in shared memory. Sixteen bytes after each line spread the lines over the banks.
template <class Value, int Size, int Depth, bool AlongTerms>
struct Tile {
  static constexpr bool kAlongTerms = AlongTerms;
  static constexpr int kDepth = Depth, kLines = AlongTerms ? Size : Depth, kLength = AlongTerms ? Depth : Size;
  static constexpr int kPitch = kLength + 16 / sizeof(Value), kValues = kLines * kPitch;

  static INLINE int at(int i, int term) { return AlongTerms ? i * kPitch + term : term * kPitch + i; }

  template <int Width, int Threads, class Locate>
  static INLINE void fetch(Value* tile, const Value* from, Locate locate) {
    constexpr unsigned kRuns = kLength / Width;
    static_assert(Threads % kRuns == 0, "a thread keeps its place along the lines");
    FOR_EACH(turn, divided_up(kLines * kRuns, Threads)) {
      const int line = threadIdx.x / kRuns + turn * (Threads / kRuns), along = threadIdx.x % kRuns * Width;
      if (kLines * kRuns % Threads && line >= kLines) break;
      const int place = AlongTerms ? locate(line, along) : locate(along, line);
      start_copy<Width * sizeof(Value)>(tile + line * kPitch + along, from + max(place, 0), place >= 0);
    }
  }
};

// Where there are too few results to fill the device, several `splits` each take a stretch of the terms (split-K).
// partial: [split][phase][row][column]
template <class Problem>
INLINE int place_in_partial(int split, int phase, int row, int column) {
  return ((split * Problem::kPhases + phase) * Problem::kRows + row) * (Problem::kColumns + Problem::kSumsLeft) + column;
}

// Blocks: [split][down][phase][across], so that those which run together read the same pixels.
template <class Problem, class T, class Partial>
struct Product {
  using Value = typename Problem::Left::Value;
  using Left = Tile<Value, T::kRows, T::kDepth, Problem::kLeftAlongTerms>;
  using Right = Tile<Value, T::kColumns, T::kDepth, Problem::kRightAlongTerms>;
  using Warp = Multiplier<Value, Left, Right, T::kWarpRows, T::kWarpColumns>;
  static constexpr int kAcross = divided_up(Problem::kColumns, T::kColumns), kDown = divided_up(Problem::kRows, T::kRows);
  static constexpr int kStage = Left::kValues + Right::kValues, kPitch = T::kColumns + 8, V = Problem::kRun;
  static constexpr int kRowsOfThread = divided_up(T::kRows, T::kThreads);

  const Operands& o;
  const int phase = blockIdx.x / kAcross % Problem::kPhases, split = blockIdx.x / (kAcross * Problem::kPhases * kDown);
  const int top = blockIdx.x / (kAcross * Problem::kPhases) % kDown * T::kRows, side = blockIdx.x % kAcross * T::kColumns;
  const Problem problem{phase};

  static INLINE void run(const Operands& o) { Product{o}.compute(); }

  INLINE bool has_row(int i) const { return Problem::kRows % T::kRows == 0 || top + i < Problem::kRows; }
  INLINE bool has_column(int j) const { return Problem::kColumns % T::kColumns == 0 || side + j < Problem::kColumns; }

  INLINE void fetch(Value* stage, int first, int end) const {
    auto has_term = [&](int term) { return (Problem::kPhases == 1 && Problem::kTerms % T::kDepth == 0) || first + term < end; };
    if (first < end) {
      Left::template fetch<Problem::kLeftWidth, T::kThreads>(stage, Problem::Left::of(o), [&](int i, int term) {
        const int place = problem.left(top + i, first + term);
        return has_row(i) && has_term(term) ? place : -1;
      });
      Right::template fetch<Problem::kRightWidth, T::kThreads>(stage + Left::kValues, Problem::Right::of(o), [&](int j, int term) {
        const int place = problem.right(side + j, first + term);
        return has_column(j) && has_term(term) ? place : -1;
      });
    }
    end_group_of_copies();
  }

  INLINE void store(int row, int column, const Run<V>& sums) const {
    if constexpr (kIsWanted<Partial>)
      *reinterpret_cast<Run<V>*>(Partial::of(o) + place_in_partial<Problem>(split, phase, row, column)) = sums;
    else
      problem.store(o, row, column, sums);
  }

  // For kSumsLeft, the blocks of the first columns deal their rows out to their threads.
  template <class Body>
  INLINE void each_row_to_sum(float (&sums)[kRowsOfThread], Body body) const {
    if (Problem::kSumsLeft && side == 0) FOR_EACH(turn, kRowsOfThread) {
      const int i = threadIdx.x + turn * T::kThreads;
      if (i < T::kRows && has_row(i)) body(i, sums[turn]);
    }
  }

  INLINE void compute() const {
    Value* stages = static_cast<Value*>(shared_memory());
    const int stretch = divided_up(divided_up(Problem::kTerms, T::kDepth), kIsWanted<Partial> ? o.splits : 1) * T::kDepth;
    const int begin = kIsWanted<Partial> ? split * stretch : 0, end = min(begin + stretch, problem.terms());
    const int warp_top = threadIdx.x / 32 / T::kAcross * T::kWarpRows, warp_side = threadIdx.x / 32 % T::kAcross * T::kWarpColumns;
    Warp warp;
    float row_sums[kRowsOfThread] = {};

    FOR_EACH(stage, T::kStages - 1) fetch(stages + stage * kStage, begin + stage * T::kDepth, end);
#pragma unroll 1
    for (int first = begin, stage = 0, spare = T::kStages - 1; first < end; first += T::kDepth) {
      wait_for_copies<T::kStages - 2>();
      __syncthreads();  // This stage's tiles are whole, and the last one's are free.
      fetch(stages + spare * kStage, first + (T::kStages - 1) * T::kDepth, end);
      const Value* left = stages + stage * kStage;
      warp.add(left, left + Left::kValues, warp_top, warp_side);
      each_row_to_sum(row_sums, [&](int i, float& sum) { FOR_EACH(term, T::kDepth) sum += Warp::widened(left[Left::at(i, term)]); });
      spare = stage, stage = stage + 1 == T::kStages ? 0 : stage + 1;
    }

    // The results pass through shared memory, so that a warp writes whole lines.
    float* results = static_cast<float*>(shared_memory());
    __syncthreads();  // All tiles are free.
    warp.deposit(results + warp_top * kPitch + warp_side, kPitch);
    __syncthreads();  // The results are whole.
    constexpr unsigned kRuns = T::kColumns / V;
#pragma unroll 8
    for (int turn = 0; turn < divided_up(T::kRows * kRuns, T::kThreads); turn++) {
      const int i = threadIdx.x / kRuns + turn * (T::kThreads / kRuns), j = threadIdx.x % kRuns * V;
      if ((T::kRows * kRuns % T::kThreads == 0 || i < T::kRows) && has_row(i) && has_column(j))
        store(top + i, side + j, *reinterpret_cast<const Run<V>*>(results + i * kPitch + j));
    }
    each_row_to_sum(row_sums, [&](int i, float sum) { store(top + i, Problem::kColumns, {sum}); });
  }
};

// The second launch of a split product. Each result's shares are dealt out to several Ways, whose sums are then added
// in order. Threads: [way][run of results].
template <class Problem, class Partial, int Ways>
struct AddSplits {
  static constexpr int V = Problem::kRun, kRuns = MAX_THREADS / Ways, kColumns = Problem::kColumns + Problem::kSumsLeft;
  static constexpr int kResults = Problem::kPhases * Problem::kRows * kColumns;

  static INLINE void run(const Operands& o) {
    __shared__ Run<V> shares[MAX_THREADS];
    const unsigned result = (blockIdx.x * kRuns + threadIdx.x % kRuns) * V, way = threadIdx.x / kRuns;
    Run<V> sums = {};
    if (result < kResults)
#pragma unroll 4
      for (int split = way; split < o.splits; split += Ways) {
        const Run<V> share = Partial::template run<V>(o, split * kResults + result);
        FOR_EACH(v, V) sums.at[v] += share.at[v];
      }
    if constexpr (Ways > 1) {
      shares[threadIdx.x] = sums;
      __syncthreads();
      if (way) return;
      FOR_EACH(other, Ways - 1) FOR_EACH(v, V) sums.at[v] += shares[(other + 1) * kRuns + threadIdx.x].at[v];
    }
    if (result < kResults)
      Problem(result / (Problem::kRows * kColumns)).store(o, result / kColumns % Problem::kRows, result % kColumns, sums);
  }
};
