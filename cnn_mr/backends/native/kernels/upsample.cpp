// Upsampling. The backward pass gathers each input's gradient from the outputs that depend on it.
// x, dx: [G][C][H][W]   y, dy: [G][C][H * factor][W * factor], where each element is 16 samples.
#include "arguments.h"
#include "interpolation.h"

struct UpsampleForward {
  Tensor x, y;
  Enlargement by;

  void run(Team& team) const {
    if (team.measuring()) return;
    team.share(y.groups() * y.channels, y.height, [&](int64_t map, Range rows) {
      for (int64_t h = rows.first; h < rows.last; h++) {
        const Between row = by.between(h, x.height);
        const Lanes *own = x.data + map * x.plane() + row.own * x.width, *other = x.data + map * x.plane() + row.other * x.width;
        for (int64_t w = 0; w < y.width; w++) {
          const Between column = by.between(w, x.width);
          for (int p = 0; p < kParts; p++) {
            auto at = [&](int64_t i) { return towards(own[i].part[p], other[i].part[p], row.share); };
            y.data[map * y.plane() + h * y.width + w].part[p] = towards(at(column.own), at(column.other), column.share);
          }
        }
      }
    });
  }
};
KERNEL(UpsampleForward)

struct UpsampleBackward {
  Tensor dy, dx;
  Enlargement by;

  void run(Team& team) const {
    fill(dx, team, [&](int64_t i) {
      const int64_t neuron = i / kParts, h = neuron / dx.width % dx.height, w = neuron % dx.width;
      const Lanes* map = dy.data + neuron / dx.plane() * dy.plane();
      Part sum = {};
      for (int64_t r = by.first_under(h); r < by.last_under(h, dx.height); r++)
        for (int64_t s = by.first_under(w); s < by.last_under(w, dx.width); s++)
          sum = multiply_add(map[r * dy.width + s].part[i % kParts], splat(by.weight(r, h, dx.height) * by.weight(s, w, dx.width)), sum);
      return sum;
    });
  }
};
KERNEL(UpsampleBackward)
