// Grouped convolution. Within 16 samples, a group's channels lie together, so each is an ordinary convolution.
// x: [G][C][H][W]   w: [K][C / groups][R][S]   y: [G][K][P][Q], where each element of x and y is 16 samples.
#include "conv.cpp"
#include "depthwise.h"

inline bool is_depthwise(const Tensor& x, const Tensor& y, int64_t groups) { return groups == x.channels && groups == y.channels; }

template <class T>
Vector<T> group_of(const Vector<T>& whole, int64_t group, int64_t groups) {
  return {whole.data + group * (whole.size / groups), whole.size / groups};
}

inline Tensor group_of(const Tensor& whole, int64_t g, int64_t group, int64_t groups) {
  return {whole.data + g * whole.size() + group * (whole.size() / groups), kLanes, whole.channels / groups, whole.height, whole.width};
}

// Calls body(g, group, a team of one). Threads divide the groups, which are too small to share.
template <class Body>
void each_group(const Tensor& x, int64_t groups, Team& team, Body body) {
  Team alone = {0, 1, nullptr, Scratch(nullptr), Scratch(nullptr)};
  body(0, 0, alone);
  char *shared = team.local.take<char>(alone.shared.used() + 1), *local = team.local.take<char>(alone.local.used() + 1);
  if (team.measuring()) return;
  const Range group_range = team.share(groups);
  for (int64_t group = group_range.first; group < group_range.last; group++)
    for (int64_t g = 0; g < x.groups(); g++) body(g, group, alone = {0, 1, nullptr, Scratch(shared), Scratch(local)});
}

struct GroupedConvForward {
  Tensor x;
  Vector<float> w, b;
  Tensor y;
  Window window;
  int64_t groups;

  void run(Team& team) const {
    if (!is_depthwise(x, y, groups))
      return each_group(x, groups, team, [&](int64_t g, int64_t i, Team& alone) {
        ConvForward{group_of(x, g, i, groups), group_of(w, i, groups), group_of(b, i, groups), group_of(y, g, i, groups), window, false}.run(alone);
      });
    const Depthwise depthwise(x, y, window, team);
    if (team.measuring()) return;
    const Range maps = team.share(x.groups() * groups);
    for (int64_t map = maps.first; map < maps.last; map++) depthwise.forward(map, group_of(w, map % groups, groups).data, b[map % groups]);
  }
};
KERNEL(GroupedConvForward)

struct GroupedConvBackward {
  Tensor dy;
  Vector<float> w;
  Tensor dx;
  Window window;
  int64_t groups;

  void run(Team& team) const {
    if (!is_depthwise(dx, dy, groups))
      return each_group(dx, groups, team, [&](int64_t g, int64_t i, Team& alone) {
        ConvBackward{group_of(dy, g, i, groups), group_of(w, i, groups), group_of(dx, g, i, groups), window}.run(alone);
      });
    const Depthwise depthwise(dx, dy, window, team);
    if (team.measuring()) return;
    const Range maps = team.share(dx.groups() * groups);
    for (int64_t map = maps.first; map < maps.last; map++) depthwise.backward(map, group_of(w, map % groups, groups).data);
  }
};
KERNEL(GroupedConvBackward)

struct GroupedConvGradient {
  Tensor x, dy;
  Vector<float> dw, db;
  Window window;
  int64_t groups;

  void run(Team& team) const {
    if (!is_depthwise(x, dy, groups)) {
      const Vector<float> weights = {team.local.take<float>(dw.size / groups), dw.size / groups};
      const Vector<float> biases = {team.local.take<float>(db.size / groups), db.size / groups};
      return each_group(x, groups, team, [&](int64_t g, int64_t i, Team& alone) {
        ConvGradient{group_of(x, g, i, groups), group_of(dy, g, i, groups), weights, biases, window}.run(alone);
        if (!alone.measuring()) gather(weights, group_of(dw, i, groups), g), gather(biases, group_of(db, i, groups), g);
      });
    }
    const Depthwise depthwise(x, dy, window, team);
    if (team.measuring()) return;
    const Range channels = team.share(groups);
    for (int64_t c = channels.first; c < channels.last; c++) db[c] = depthwise.gradient(c, group_of(dw, c, groups).data);
  }

  static void gather(const Vector<float>& part, const Vector<float>& sum, bool add) {
    for (int64_t i = 0; i < sum.size; i++) sum[i] = add ? sum[i] + part[i] : part[i];
  }
};
KERNEL(GroupedConvGradient)
