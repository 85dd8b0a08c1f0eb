// The serial part of a recurrent layer. Threads divide the units, and meet after each product.
// x, dx: [G][direction][projected][H][T]   y, dy: [G][direction][H][T or 1]   start, dstart: [G][H]
// previous: [G][H][T]   gates: [G][gate][H][T]   ds: [G][fed back][H][T]   inner, dinner: [G][rank][T]
// Each element is 16 samples. What a step reads twice is copied to [G][count], where it lies together.
#include "arguments.h"
#include "elementary.h"
#include "product.h"

enum class Cell : int64_t { kRnn, kGru, kLru };

template <Cell C>
struct Shape {
  static constexpr int kProjected = C == Cell::kRnn ? 1 : C == Cell::kGru ? 3 : 2;
  static constexpr int kFedBack = C == Cell::kGru ? 3 : 1, kGates = C == Cell::kRnn ? 1 : C == Cell::kGru ? 4 : 2;
};

// One step's values.
struct Column {
  Lanes* data;
  int64_t groups, count;
  int32_t *term_offsets, *group_offsets;

  Column(int64_t groups, int64_t count, Team& team)
      : data(team.shared.take<Lanes>(groups * count)),
        groups(groups),
        count(count),
        term_offsets(team.local.take<int32_t>(count)),
        group_offsets(team.local.take<int32_t>(groups)) {
    if (!team.measuring()) multiples(term_offsets, count, 1), multiples(group_offsets, groups, count);
  }

  Lanes& at(int64_t g, int64_t i) const { return data[g * count + i]; }

  // Sets these `rows` to those of matrix * from. The matrix is [row][from.count], or the reverse if `transposed`.
  void become(const float* matrix, Range rows, const Column& from, bool transposed = false) const {
    const int64_t row_stride = transposed ? 1 : from.count;
    product({matrix + rows.first * row_stride, rows.count(), row_stride, transposed ? count : 1},
            {from.data, from.term_offsets, from.count, from.group_offsets, groups},
            [out = data + rows.first, count = count](int64_t g) {
              return [=](int64_t row, int p, Part sum) { out[g * count + row].part[p] = sum; };
            });
  }

  void store(Range rows, const Tensor& to, int64_t t) const {
    for (int64_t g = 0; g < groups; g++)
      for (int64_t i = rows.first; i < rows.last; i++) to.data[(g * count + i) * to.width + t] = at(g, i);
  }
};

// to[column][row] = from[row][column], for these columns. A product then reads its scalars in order at every step.
inline void transpose(const float* from, int64_t rows, int64_t width, Range columns, float* to) {
  for (int64_t first = 0; first < rows; first += kLanes)
    for (int64_t column = columns.first; column < columns.last; column++)
      for (int64_t row = first; row < smaller(first + kLanes, rows); row++) to[column * rows + row] = from[row * width + column];
}

// One register of one step of a tensor, indexed by channel.
struct Step {
  Part* first;
  int64_t stride;

  Step(const Tensor& tensor, int64_t g, int64_t channel, int64_t t, int p)
      : first(tensor.data[g * tensor.size() + channel * tensor.plane() + t % tensor.plane()].part + p),
        stride(tensor.plane() * kParts) {}
  Part& operator[](int64_t channel) const { return first[channel * stride]; }
};

struct RecurrenceForward {
  Tensor x;
  Vector<float> w, b;
  Tensor start, y, previous, gates, inner;
  Cell cell;
  int64_t direction, rank, keep;

  void run(Team& team) const {
    const int64_t H = previous.channels, T = previous.width, G = x.groups();
    Column h(G, H, team), next(G, H, team), s(G, b.size, team), narrow(G, rank, team);
    float* right = team.shared.take<float>(rank * H);
    if (team.measuring()) return;
    const Range units = team.share(H), ranks = team.share(rank);
    transpose(w.data + b.size * rank, H, rank, ranks, right);
    for (int64_t g = 0; g < G; g++)
      for (int64_t j = units.first; j < units.last; j++) h.at(g, j) = start.data[g * H + j];

    for (int64_t done = 0; done < T; done++) {
      const int64_t t = direction ? T - 1 - done : done;
      team.wait();
      if (rank) {
        narrow.become(right, ranks, h);
        if (keep) narrow.store(ranks, inner, t);
        team.wait();
      }
      for (int64_t row = 0; row < b.size; row += H) s.become(w.data, {row + units.first, row + units.last}, rank ? narrow : h);
      if (cell == Cell::kRnn) step<Cell::kRnn>(t, units, s, h, next);
      if (cell == Cell::kGru) step<Cell::kGru>(t, units, s, h, next);
      if (cell == Cell::kLru) step<Cell::kLru>(t, units, s, h, next);
      Lanes* free = h.data;
      h.data = next.data, next.data = free;
    }
  }

  template <Cell C>
  void step(int64_t t, Range units, const Column sums, const Column before, const Column after) const {
    const int64_t H = before.count;
    const float* bias = b.data;
    const bool keeps = keep;
    for (int64_t g = 0; g < before.groups; g++)
      for (int part = 0; part < kParts; part++) {
        const Step in(x, g, direction * Shape<C>::kProjected * H, t, part), out(y, g, direction * H, t, part);
        const Step old(previous, g, 0, t, part), kept(gates, g, 0, t, part);
        for (int64_t j = units.first; j < units.last; j++) {
          auto p = [&](int i) { return in[i * H + j]; };
          auto s = [&](int i) { return sums.at(g, i * H + j).part[part] + bias[i * H + j]; };
          const Part h = before.at(g, j).part[part];
          Part gate[Shape<C>::kGates], next;
          if constexpr (C == Cell::kRnn) {
            next = gate[0] = hyperbolic_tangent(p(0) + s(0));
          } else if constexpr (C == Cell::kGru) {
            gate[0] = logistic(p(0) + s(0)), gate[1] = logistic(p(1) + s(1)), gate[3] = s(2);
            gate[2] = hyperbolic_tangent(multiply_add(gate[0], gate[3], p(2)));
            next = multiply_add(gate[1], h - gate[2], gate[2]);
          } else {
            gate[0] = logistic(p(0) + s(0)), gate[1] = hyperbolic_tangent(p(1));
            next = multiply_add(gate[0], gate[1] - h, h);
          }
          out[j] = after.at(g, j).part[part] = next;
          if (!keeps) continue;
          old[j] = h;
          UNROLL for (int i = 0; i < Shape<C>::kGates; i++) kept[i * H + j] = gate[i];
        }
      }
  }
};
KERNEL(RecurrenceForward)

struct RecurrenceBackward {
  Tensor dy;
  Vector<float> w;
  Tensor previous, gates, dx, ds, dinner, dstart;
  Cell cell;
  int64_t direction, rank;

  void run(Team& team) const {
    const int64_t H = previous.channels, T = previous.width, G = dy.groups(), width = rank ? rank : H;
    // The state's gradient has a part that came through the weights, and one that came directly.
    Column fed(G, H, team), direct(G, H, team), sums(G, ds.channels, team), narrow(G, rank, team);
    float* left = team.shared.take<float>(width * ds.channels);
    if (team.measuring()) return;
    const Range units = team.share(H), ranks = team.share(width);
    if (T > 1) transpose(w.data, ds.channels, width, ranks, left);
    for (int64_t g = 0; g < G; g++)
      for (int64_t j = units.first; j < units.last; j++) fed.at(g, j) = direct.at(g, j) = Lanes{};

    for (int64_t done = 0; done < T; done++) {
      const int64_t t = direction ? done : T - 1 - done;
      const bool has_gradient = done < dy.width;
      if (cell == Cell::kRnn) step<Cell::kRnn>(t, has_gradient, units, fed, direct, sums);
      if (cell == Cell::kGru) step<Cell::kGru>(t, has_gradient, units, fed, direct, sums);
      if (cell == Cell::kLru) step<Cell::kLru>(t, has_gradient, units, fed, direct, sums);
      team.wait();
      (rank ? narrow : fed).become(T > 1 ? left : w.data, ranks, sums, T == 1);
      team.wait();
      if (rank) narrow.store(ranks, dinner, t), fed.become(w.data + ds.channels * rank, units, narrow);
    }
    for (int64_t g = 0; g < G; g++)
      for (int64_t j = units.first; j < units.last; j++)
        for (int p = 0; p < kParts; p++) dstart.data[g * H + j].part[p] = fed.at(g, j).part[p] + direct.at(g, j).part[p];
  }

  template <Cell C>
  void step(int64_t t, bool has_gradient, Range units, const Column fed, const Column direct, const Column sums) const {
    const int64_t H = fed.count;
    for (int64_t g = 0; g < fed.groups; g++)
      for (int part = 0; part < kParts; part++) {
        const Step gradient(dy, g, direction * H, t, part), old(previous, g, 0, t, part), kept(gates, g, 0, t, part);
        const Step of_x(dx, g, direction * Shape<C>::kProjected * H, t, part), of_s(ds, g, 0, t, part);
        for (int64_t j = units.first; j < units.last; j++) {
          Part& passed = direct.at(g, j).part[part];
          const Part dh = fed.at(g, j).part[part] + passed + (has_gradient ? gradient[j] : Part{});
          Part dp[Shape<C>::kProjected], s[Shape<C>::kFedBack];
          if constexpr (C == Cell::kRnn) {
            s[0] = dp[0] = dh * (1.0f - kept[j] * kept[j]);
          } else if constexpr (C == Cell::kGru) {
            const Part r = kept[j], z = kept[H + j], n = kept[2 * H + j];
            dp[2] = dh * (1.0f - z) * (1.0f - n * n), s[2] = dp[2] * r;
            s[0] = dp[0] = s[2] * kept[3 * H + j] * (1.0f - r);
            s[1] = dp[1] = dh * (old[j] - n) * z * (1.0f - z);
            passed = dh * z;
          } else {
            const Part f = kept[j], c = kept[H + j];
            passed = dh * (1.0f - f);
            s[0] = dp[0] = passed * (c - old[j]) * f, dp[1] = dh * f * (1.0f - c * c);
          }
          UNROLL for (int i = 0; i < Shape<C>::kProjected; i++) of_x[i * H + j] = dp[i];
          UNROLL for (int i = 0; i < Shape<C>::kFedBack; i++) of_s[i * H + j] = sums.at(g, i * H + j).part[part] = s[i];
        }
      }
  }
};
KERNEL(RecurrenceBackward)
