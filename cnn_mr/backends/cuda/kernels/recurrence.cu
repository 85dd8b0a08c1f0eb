// The serial part of a recurrent layer. One block per sample, whose steps need no other's, and one thread per unit.
// x, dx: [N][directions][projected][H][T]   y, dy: [N][directions][H][Y], where Y is T or 1   start, dstart: [N][H]
// previous: [N][H][T]   gates: [N][gate][H][T]   ds: [N][fed back][H][T]   inner, dinner: [N][rank][T]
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
  const int n = blockIdx.x, rows = fed_back(cell) * H, own = n * directions + direction;
  float *h = scratch + n * (4 * H + rank), *s = h + H, *narrow = h + 4 * H;
  x += own * projected(cell) * H * T, y += own * H * Y, gates += n * kept(cell) * H * T;
  if (!first) FOR_EACH_THREAD(j, H) h[j] = start[n * H + j];
  for (int done = first; done < last; done++) {
    const int t = direction ? T - 1 - done : done;
    __syncthreads();  // The state is whole.
    FOR_EACH_THREAD(i, rank) inner[(n * rank + i) * T + t] = narrow[i] = dot(w + rows * rank + i, rank, h, H);
    if (rank) __syncthreads();
    FOR_EACH_THREAD(row, rows) s[row] = b[row] + dot(transposed + row, rows, rank ? narrow : h, rank ? rank : H);
    __syncthreads();  // The state is free.
    FOR_EACH_THREAD(j, H) {
      const int at = j * T + t, apart = H * T;
      float next, gate = activate(cell == kRnn ? kTanh : kSigmoid, x[at] + s[j]);
      if (keep) previous[n * apart + at] = h[j], gates[at] = gate;
      if (cell == kRnn) {
        next = gate;
      } else if (cell == kGru) {
        float z = activate(kSigmoid, x[apart + at] + s[H + j]), candidate = tanhf(x[2 * apart + at] + gate * s[2 * H + j]);
        if (keep) gates[apart + at] = z, gates[2 * apart + at] = candidate, gates[3 * apart + at] = s[2 * H + j];
        next = candidate + z * (h[j] - candidate);
      } else {
        float candidate = tanhf(x[apart + at]);
        if (keep) gates[apart + at] = candidate;
        next = h[j] + gate * (candidate - h[j]);
      }
      y[j * Y + t % Y] = h[j] = next;
    }
  }
}

KERNEL recurrence_backward(const float* dy, const float* w, const float* previous, const float* gates, float* dx, float* ds,
                           float* dinner, float* dstart, int cell, int direction, int rank, float* scratch, int directions,
                           int H, int T, int Y) {
  const int n = blockIdx.x, rows = fed_back(cell) * H, own = n * directions + direction;
  float *dh = dstart + n * H, *s = scratch + n * (4 * H + rank), *narrow = s + 4 * H;
  dx += own * projected(cell) * H * T, dy += own * H * Y, gates += n * kept(cell) * H * T, ds += n * rows * T;
  FOR_EACH_THREAD(j, H) dh[j] = 0;
  for (int done = 0; done < T; done++) {
    const int t = direction ? done : T - 1 - done;
    FOR_EACH_THREAD(j, H) {
      const int at = j * T + t, apart = H * T;
      const float gradient = dh[j] + (done < Y ? dy[j * Y + t % Y] : 0), gate = gates[at], h = previous[n * apart + at];
      if (cell == kRnn) {
        s[j] = deactivate(kTanh, gate, gradient), dh[j] = 0;
      } else if (cell == kGru) {
        float z = gates[apart + at], candidate = gates[2 * apart + at], dn = deactivate(kTanh, candidate, gradient * (1 - z));
        s[j] = deactivate(kSigmoid, gate, dn * gates[3 * apart + at]);
        ds[apart + at] = dx[apart + at] = s[H + j] = deactivate(kSigmoid, z, gradient * (h - candidate));
        dx[2 * apart + at] = dn, ds[2 * apart + at] = s[2 * H + j] = dn * gate, dh[j] = gradient * z;
      } else {
        float candidate = gates[apart + at];
        s[j] = deactivate(kSigmoid, gate, gradient * (candidate - h));
        dx[apart + at] = deactivate(kTanh, candidate, gradient * gate), dh[j] = gradient * (1 - gate);
      }
      ds[at] = dx[at] = s[j];
    }
    __syncthreads();
    FOR_EACH_THREAD(i, rank) dinner[(n * rank + i) * T + t] = narrow[i] = dot(w + i, rank, s, rows);
    if (rank) __syncthreads();
    FOR_EACH_THREAD(j, H) dh[j] += rank ? dot(w + (rows + j) * rank, 1, narrow, rank) : dot(w + j, H, s, rows);
    __syncthreads();
  }
}
