// The serial part of a recurrent layer. One block per sample, whose steps need no other's, and one thread per unit.
// x, dx: [N][T][directions][projected][H]   y, dy: [N][Y][directions][H], where Y is T or 1   start, dstart: [N][H]
// previous: [N][T][H]   gates: [N][T][gate][H]   ds: [N][T][fed back][H]   inner, dinner: [N][T][rank]
// scratch: [N][4H + rank], for what a step reads twice

enum Cell { kRnn, kGru, kLru };

INLINE int projected(int cell) { return cell == kRnn ? 1 : cell == kGru ? 3 : 2; }
INLINE int fed_back(int cell) { return cell == kGru ? 3 : 1; }
INLINE int kept(int cell) { return cell == kRnn ? 1 : cell == kGru ? 4 : 2; }

INLINE float dot(const float* weights, int stride, const float* values, int count) {
  float sum = 0;
  for (int i = 0; i < count; i++) sum += weights[i * stride] * values[i];
  return sum;
}

// Puts neighbouring units' weights side by side, so that the forward pass's loads coalesce. One thread per weight.
KERNEL transpose(const float* from, float* to, int rows, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size) to[i] = from[i % rows * (size / rows) + i / rows];
}

// Takes the steps from `first` up to `last`, counted in its own direction. `scratch` keeps the state for the next launch.
KERNEL recurrence_forward(const float* x, const float* w, const float* b, const float* start, float* y, float* previous,
                          float* gates, float* inner, int cell, int direction, int rank, int keep, const float* transposed,
                          float* scratch, int directions, int H, int T, int Y, int first, int last) {
  const int n = blockIdx.x, rows = fed_back(cell) * H;
  float *h = scratch + n * (4 * H + rank), *s = h + H, *narrow = h + 4 * H;
  if (!first) FOR_EACH_THREAD(j, H) h[j] = start[n * H + j];
  for (int done = first; done < last; done++) {
    const int t = direction ? T - 1 - done : done, step = n * T + t;
    __syncthreads();  // The state is whole.
    FOR_EACH_THREAD(i, rank) inner[step * rank + i] = narrow[i] = dot(w + rows * rank + i, rank, h, H);
    if (rank) __syncthreads();
    FOR_EACH_THREAD(row, rows) s[row] = b[row] + dot(transposed + row, rows, rank ? narrow : h, rank ? rank : H);
    __syncthreads();  // The state is free.
    FOR_EACH_THREAD(j, H) {
      const float* p = x + (step * directions + direction) * projected(cell) * H + j;
      float* g = gates + step * kept(cell) * H + j;
      float next, gate = activate(cell == kRnn ? kTanh : kSigmoid, p[0] + s[j]);
      if (keep) previous[step * H + j] = h[j], g[0] = gate;
      if (cell == kRnn) {
        next = gate;
      } else if (cell == kGru) {
        float z = activate(kSigmoid, p[H] + s[H + j]), candidate = tanhf(p[2 * H] + gate * s[2 * H + j]);
        if (keep) g[H] = z, g[2 * H] = candidate, g[3 * H] = s[2 * H + j];
        next = candidate + z * (h[j] - candidate);
      } else {
        float candidate = tanhf(p[H]);
        if (keep) g[H] = candidate;
        next = h[j] + gate * (candidate - h[j]);
      }
      y[((n * Y + t % Y) * directions + direction) * H + j] = h[j] = next;
    }
  }
}

KERNEL recurrence_backward(const float* dy, const float* w, const float* previous, const float* gates, float* dx, float* ds,
                           float* dinner, float* dstart, int cell, int direction, int rank, float* scratch, int directions,
                           int H, int T, int Y) {
  const int n = blockIdx.x, rows = fed_back(cell) * H;
  float *dh = dstart + n * H, *s = scratch + n * (4 * H + rank), *narrow = s + 4 * H;
  FOR_EACH_THREAD(j, H) dh[j] = 0;
  for (int done = 0; done < T; done++) {
    const int t = direction ? done : T - 1 - done, step = n * T + t;
    FOR_EACH_THREAD(j, H) {
      const float* g = gates + step * kept(cell) * H + j;
      float *dp = dx + (step * directions + direction) * projected(cell) * H + j, *kept_s = ds + step * rows + j;
      const float gradient = dh[j] + (done < Y ? dy[((n * Y + t % Y) * directions + direction) * H + j] : 0);
      const float gate = g[0], h = previous[step * H + j];
      if (cell == kRnn) {
        s[j] = deactivate(kTanh, gate, gradient), dh[j] = 0;
      } else if (cell == kGru) {
        float z = g[H], candidate = g[2 * H], dn = deactivate(kTanh, candidate, gradient * (1 - z));
        s[j] = deactivate(kSigmoid, gate, dn * g[3 * H]);
        kept_s[H] = dp[H] = s[H + j] = deactivate(kSigmoid, z, gradient * (h - candidate));
        dp[2 * H] = dn, kept_s[2 * H] = s[2 * H + j] = dn * gate, dh[j] = gradient * z;
      } else {
        float candidate = g[H];
        s[j] = deactivate(kSigmoid, gate, gradient * (candidate - h));
        dp[H] = deactivate(kTanh, candidate, gradient * gate), dh[j] = gradient * (1 - gate);
      }
      kept_s[0] = dp[0] = s[j];
    }
    __syncthreads();
    FOR_EACH_THREAD(i, rank) dinner[step * rank + i] = narrow[i] = dot(w + i, rank, s, rows);
    if (rank) __syncthreads();
    FOR_EACH_THREAD(j, H) dh[j] += rank ? dot(w + (rows + j) * rank, 1, narrow, rank) : dot(w + j, H, s, rows);
    __syncthreads();
  }
}
